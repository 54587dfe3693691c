// A compiled kernel that no device has loaded yet.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace readkv {

struct Artifact {
  nlohmann::json launch;
  /// PTX, or a host image.
  std::string code;
  /// "compiler", "cache" or "folder".
  const char *origin;
};

} // namespace readkv
