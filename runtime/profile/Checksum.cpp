#include "profile/Checksum.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/SHA256.h>
#include <nlohmann/json.hpp>

namespace readkv {
namespace {

/// The text that Python's json.dumps gives for the sorted [name, value] pairs.
std::string formatCoveredMetadata(const safetensors::Metadata &metadata) {
  const auto quote = [](const std::string &text) {
    return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true);
  };
  std::vector<std::string> pairs;
  for (const auto &[name, value] : metadata)
    if (name != "sha256")
      pairs.push_back(fmt::format("[{}, {}]", quote(name), quote(value)));
  return fmt::format("[{}]", fmt::join(pairs, ", "));
}

} // namespace

std::string computeProfileChecksum(const safetensors::Metadata &metadata,
                                   const safetensors::TensorInfos &tensors,
                                   std::string_view content) {
  llvm::SHA256 hash;
  if (metadata.at("format_version") != "1")
    hash.update(formatCoveredMetadata(metadata));
  else if (metadata.contains("layers"))
    hash.update(metadata.at("layers"));
  for (const auto &[name, tensor] : tensors) {
    hash.update(
        fmt::format("{}:{}:{}:", name, tensor.type->numpyName, fmt::join(tensor.shape, ",")));
    hash.update(llvm::StringRef(content.substr(tensor.offset, tensor.byteCount)));
  }
  return fmt::format("{:02x}", fmt::join(hash.final(), ""));
}

} // namespace readkv
