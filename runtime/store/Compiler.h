// The compiler library, which is loaded only if a kernel is in no cache.
#pragma once

#include "kernel/Artifact.h"
#include "readkv/Compiler/Api.h"
#include "support/Files.h"

#include <optional>

namespace readkv {

/// Adds the target, and READKV_CPU for the host, to a request that has a `kernel` or a `source`.
nlohmann::json addTargetToRequest(nlohmann::json request, const std::string &target);

/// READKV_DUMP_DIR.
std::optional<std::string> getDumpDirectory();

struct Compilation {
  Artifact artifact;
  /// The input of the pipeline.
  std::string mlir;
};

class Compiler {
public:
  /// Fails if the library is missing or from another build.
  Compiler();

  /// In the directory of libreadkv.so.
  static fs::path getPath();

  Compilation compile(nlohmann::json request) const;

private:
  decltype(&readkv_compiler_compile) entry;
};

} // namespace readkv
