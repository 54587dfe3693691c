#include "profile/ProfileFile.h"

#include "file/Json.h"
#include "profile/Checksum.h"
#include "profile/ProfileArrays.h"
#include "support/Error.h"
#include "support/Files.h"

#include <cstring>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace readkv {
namespace {

constexpr std::string_view kProfileFormat = "readkv-profile";

/// Rejects other formats and versions. `content` may end after the header.
safetensors::Metadata parseProfileMetadata(std::string_view content) {
  safetensors::Metadata metadata =
      translateJsonErrors([&] { return safetensors::parseMetadata(content); });
  safetensors::checkFormat(metadata, kProfileFormat, /*latestVersion=*/2);
  return metadata;
}

} // namespace

ProfileFile ProfileFile::read(const std::string &path) try {
  // Checks the header first, so that a large file of another format is not read.
  const size_t headerEnd =
      safetensors::parseHeaderEnd(readFile(path, Access::Shared, safetensors::kPrefixBytes));
  parseProfileMetadata(readFile(path, Access::Shared, headerEnd));
  return parse(readFile(path, Access::Shared));
} catch (const Error &error) {
  fail(error.status, "{}: {}", path, error.what());
} catch (const std::system_error &error) {
  fail(READKV_UNAVAILABLE, "cannot read the profile {}", error.what());
}

ProfileFile ProfileFile::parse(std::string_view content) {
  return translateJsonErrors([&] {
    const safetensors::Metadata metadata = parseProfileMetadata(content);
    const safetensors::TensorInfos infos = safetensors::parseTensors(content, content.size());
    require(metadata.contains("sha256") &&
                metadata.at("sha256") == computeProfileChecksum(metadata, infos, content),
            "the file is damaged: its checksum does not match");
    return ProfileFile(metadata, infos, content);
  });
}

std::string ProfileFile::computeChecksum(std::string_view content) {
  return translateJsonErrors([&] {
    const safetensors::Metadata metadata = parseProfileMetadata(content);
    return computeProfileChecksum(metadata, safetensors::parseTensors(content, content.size()),
                                  content);
  });
}

ProfileFile::ProfileFile(const safetensors::Metadata &metadata,
                         const safetensors::TensorInfos &infos, std::string_view content)
    : policy(metadata), metadataText(nlohmann::json(metadata).dump()) {
  for (const auto &[name, info] : infos) {
    if (info.type->numpyName != "<f4" || info.byteCount == 0)
      continue;
    FloatTensor &tensor = tensors[name];
    tensor.shape = info.shape;
    tensor.elements.resize(info.byteCount / sizeof(float));
    std::memcpy(tensor.elements.data(), content.data() + info.offset, info.byteCount);
  }
}

const ProfileFile::FloatTensor &ProfileFile::getTensor(const std::string &name) const {
  require(tensors.contains(name), "the file has no non-empty float32 tensor {}", name);
  return tensors.at(name);
}

readkv_profile_options ProfileFile::getLayerOptions(int32_t layer) const {
  const ReadPolicy::LayerSettings &settings = policy.getLayer(layer);
  const auto getSide = [&](std::string_view side) {
    const std::string prefix = fmt::format("layers.{}.{}", layer, side);
    const FloatTensor &mean = getTensor(prefix + "_mean"), &basis = getTensor(prefix + "_basis");
    require(mean.shape.size() == 2 &&
                basis.shape == std::vector{mean.shape[0], mean.shape[1], mean.shape[1]},
            "{0}_mean and {0}_basis must have shapes [kv_heads, dim] and [kv_heads, dim, dim], but "
            "have {1} and {2}",
            prefix, mean.shape, basis.shape);
    return std::pair{&mean, &basis};
  };
  const auto [keyMean, keyBasis] = getSide("key");
  const auto [valueMean, valueBasis] = getSide("value");
  require(keyMean->shape[0] == valueMean->shape[0],
          "layer {} must have equal kv_heads for keys and values, but has {} and {}", layer,
          keyMean->shape[0], valueMean->shape[0]);
  checkProfileSizes(keyMean->shape[0], keyMean->shape[1], valueMean->shape[1]);
  return {.size = sizeof(readkv_profile_options),
          .kv_heads = static_cast<int32_t>(keyMean->shape[0]),
          .key_dim = static_cast<int32_t>(keyMean->shape[1]),
          .value_dim = static_cast<int32_t>(valueMean->shape[1]),
          .token_scales = settings.tokenScales,
          .key_mean = keyMean->elements.data(),
          .key_basis = keyBasis->elements.data(),
          .value_mean = valueMean->elements.data(),
          .value_basis = valueBasis->elements.data(),
          .fitted_bits = settings.fittedBits};
}

} // namespace readkv
