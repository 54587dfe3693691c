// A profile file in host memory. docs/file-formats.md gives the format.
#pragma once

#include "profile/ReadPolicy.h"

namespace readkv {

class ProfileFile {
public:
  /// Errors name `path`.
  static ProfileFile read(const std::string &path);
  static ProfileFile parse(std::string_view content);

  /// The expected value of the metadata entry "sha256", which `content` need not have.
  static std::string computeChecksum(std::string_view content);

  const ReadPolicy &getPolicy() const { return policy; }
  /// A JSON object of strings.
  const std::string &getMetadataText() const { return metadataText; }
  /// The result points into this object.
  readkv_profile_options getLayerOptions(int32_t layer) const;

private:
  struct FloatTensor {
    std::vector<int64_t> shape;
    std::vector<float> elements;
  };

  ProfileFile(const safetensors::Metadata &metadata, const safetensors::TensorInfos &infos,
              std::string_view content);

  const FloatTensor &getTensor(const std::string &name) const;

  ReadPolicy policy;
  std::string metadataText;
  std::map<std::string, FloatTensor> tensors;
};

} // namespace readkv
