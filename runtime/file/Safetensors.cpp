#include "file/Safetensors.h"

#include "file/Json.h"
#include "support/Math.h"

#include <bit>
#include <cstring>

namespace readkv::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little);

/// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr const char *kMetadataKey = "__metadata__";

constexpr DataType kDataTypes[] = {{"F64", "<f8"}, {"F32", "<f4"}, {"F16", "<f2"}, {"I64", "<i8"},
                                   {"I32", "<i4"}, {"I16", "<i2"}, {"I8", "|i1"},  {"U64", "<u8"},
                                   {"U32", "<u4"}, {"U16", "<u2"}, {"U8", "|u1"},  {"BOOL", "|b1"}};

nlohmann::json parseHeader(std::string_view content) {
  const size_t end = parseHeaderEnd(content);
  require(end <= content.size(), "the file is truncated: its header ends at byte {} of {}", end,
          content.size());
  return parseJsonObject("the safetensors header", content.substr(0, end).substr(kPrefixBytes));
}

std::vector<int64_t> parseSizes(const std::string &tensorName, const nlohmann::json &list) {
  const auto isSize = [](const nlohmann::json &size) {
    return size.is_number_unsigned() && size.get<int64_t>() >= 0;
  };
  require(list.is_array() && std::ranges::all_of(list, isSize),
          "the shape and data_offsets of tensor {} must be lists of unsigned integers", tensorName);
  return list.get<std::vector<int64_t>>();
}

} // namespace

const DataType &DataType::get(std::string_view name, std::string_view tensorName) {
  for (const DataType &type : kDataTypes)
    if (type.name == name)
      return type;
  fail(READKV_INVALID_ARGUMENT, "tensor {} has the unsupported dtype {}", tensorName, name);
}

TensorInfo::TensorInfo(std::string_view name, std::string_view dtype, std::vector<int64_t> sizes)
    : type(&DataType::get(dtype, name)), shape(std::move(sizes)) {
  int64_t bytes = type->getSize();
  for (const int64_t size : shape) {
    require(size >= 0, "the sizes of tensor {} must not be negative, but one is {}", name, size);
    require(!__builtin_mul_overflow(bytes, size, &bytes), "the size of tensor {} overflows 64 bits",
            name);
  }
  byteCount = bytes;
}

size_t parseHeaderEnd(std::string_view content) {
  uint64_t headerBytes = UINT64_MAX;
  if (content.size() >= kPrefixBytes)
    std::memcpy(&headerBytes, content.data(), kPrefixBytes);
  require(headerBytes <= kMaxHeaderBytes,
          "expected a safetensors file, got a file with no safetensors header");
  return kPrefixBytes + headerBytes;
}

Metadata parseMetadata(std::string_view content) {
  const nlohmann::json metadata = parseHeader(content)[kMetadataKey];
  return metadata.is_null() ? Metadata() : metadata.get<Metadata>();
}

TensorInfos parseTensors(std::string_view content, size_t fileBytes) {
  nlohmann::json header = parseHeader(content);
  header.erase(kMetadataKey);
  const size_t headerEnd = parseHeaderEnd(content);
  const int64_t dataBytes = fileBytes - headerEnd;
  TensorInfos tensors;
  std::vector<std::vector<int64_t>> ranges;
  for (const auto &[name, entry] : header.items()) {
    TensorInfo tensor(name, entry.at("dtype").get<std::string>(),
                      parseSizes(name, entry.at("shape")));
    const auto &range = ranges.emplace_back(parseSizes(name, entry.at("data_offsets")));
    require(range.size() == 2 && std::cmp_equal(range[1] - range[0], tensor.byteCount),
            "the data_offsets of tensor {} must span {} bytes", name, tensor.byteCount);
    require(range[1] <= dataBytes, "the file is truncated: tensor {} ends at byte {} of {}", name,
            range[1], dataBytes);
    tensor.offset = headerEnd + range[0];
    tensors.emplace(name, std::move(tensor));
  }
  std::ranges::sort(ranges);
  int64_t end = 0;
  for (const auto &range : ranges) {
    require(range[0] == end, "the tensors have a gap or an overlap at byte {}", end);
    end = range[1];
  }
  require(end == dataBytes, "the file has {} bytes after its last tensor", dataBytes - end);
  return tensors;
}

void checkFormat(const Metadata &metadata, std::string_view format, int latestVersion) {
  require(metadata.contains("format"), "expected the format '{}', got none", format);
  require(metadata.at("format") == format, "expected the format '{}', got '{}'", format,
          metadata.at("format"));
  const std::string version =
      metadata.contains("format_version") ? metadata.at("format_version") : "none";
  for (int known = 1; known <= latestVersion; ++known)
    if (version == std::to_string(known))
      return;
  fail(READKV_INVALID_ARGUMENT,
       "expected format version {} or earlier, got {}; a later release of ReadKV may open it",
       latestVersion, version);
}

Header createHeader(const Metadata &metadata, const TensorInfos &tensors) {
  Header header;
  for (const auto &entry : tensors)
    header.tensorNames.push_back(entry.first);
  std::ranges::sort(header.tensorNames, {}, [&](const std::string &name) {
    return std::pair(-static_cast<int>(tensors.at(name).type->getSize()), std::string_view(name));
  });
  nlohmann::json entries = {{kMetadataKey, metadata}};
  size_t offset = 0;
  for (const std::string &name : header.tensorNames) {
    const TensorInfo &tensor = tensors.at(name);
    entries[name] = {{"dtype", tensor.type->name},
                     {"shape", tensor.shape},
                     {"data_offsets", {offset, offset + tensor.byteCount}}};
    offset += tensor.byteCount;
  }
  std::string text = entries.dump();
  const uint64_t headerBytes = ceilDiv(text.size(), kPrefixBytes) * kPrefixBytes;
  require(headerBytes <= kMaxHeaderBytes, "the header must have at most {} bytes, but has {}",
          kMaxHeaderBytes, headerBytes);
  text.resize(headerBytes, ' ');
  header.content = std::string(reinterpret_cast<const char *>(&headerBytes), kPrefixBytes) + text;
  return header;
}

} // namespace readkv::safetensors
