// The safetensors container. Malformed input throws Error or nlohmann::json::exception.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace readkv::safetensors {

using Metadata = std::map<std::string, std::string>;

struct DataType {
  /// Rejects an unsupported `name`. `tensorName` is for the message.
  static const DataType &get(std::string_view name, std::string_view tensorName);

  size_t getSize() const { return numpyName.back() - '0'; }

  /// Such as "F32" and "<f4".
  const char *name;
  std::string_view numpyName;
};

struct TensorInfo {
  /// Rejects a negative size, and a tensor of more than 2^63 bytes.
  TensorInfo(std::string_view name, std::string_view dtype, std::vector<int64_t> shape);

  const DataType *type;
  std::vector<int64_t> shape;
  size_t byteCount;
  /// From the start of the file.
  size_t offset = 0;
};
using TensorInfos = std::map<std::string, TensorInfo>;

/// The size of the integer with which a file starts.
constexpr size_t kPrefixBytes = 8;

/// The offset at which the header ends. `content` needs only the first kPrefixBytes.
size_t parseHeaderEnd(std::string_view content);

/// `content` may end after the header.
Metadata parseMetadata(std::string_view content);

/// `content` may end after the header. Rejects tensors that do not cover the rest of the file's
/// `fileBytes` bytes exactly once.
TensorInfos parseTensors(std::string_view content, size_t fileBytes);

/// Rejects another "format", and a "format_version" that is not from 1 to `latestVersion`.
void checkFormat(const Metadata &metadata, std::string_view format, int latestVersion);

struct Header {
  /// The start of the file, including the prefix.
  std::string content;
  /// The order in which the tensors must follow it.
  std::vector<std::string> tensorNames;
};

/// Ignores the tensors' offsets, and orders the tensors so that each is aligned.
Header createHeader(const Metadata &metadata, const TensorInfos &tensors);

} // namespace readkv::safetensors
