#include "file/Archive.h"

#include "file/Json.h"

#include <cstring>
#include <fmt/ranges.h>
#include <xxhash.h>

namespace readkv {
namespace {

/// A file is hashed in chunks of this size, which fit a second-level cache.
constexpr size_t kHashChunkBytes = size_t{1} << 19;

template <class Body>
auto reportAsDamaged(Body body) try {
  return translateJsonErrors(body);
} catch (const Error &error) {
  fail(error.status, "the file is damaged, or is no safetensors file: {}", error.what());
}

} // namespace

Archive::Archive(std::string text) : sections(std::move(text)) {
  parseJsonObject("sections", sections);
}

Archive Archive::open(const fs::path &path, std::string_view format) {
  auto file = std::make_unique<InputFile>(path, Access::Shared);
  const std::string header = reportAsDamaged([&] {
    return file->readPrefix(
        safetensors::parseHeaderEnd(file->readPrefix(safetensors::kPrefixBytes)));
  });
  safetensors::Metadata metadata =
      reportAsDamaged([&] { return safetensors::parseMetadata(header); });
  safetensors::checkFormat(metadata, format, READKV_ARCHIVE_VERSION);
  Archive archive = reportAsDamaged([&] {
    Archive parsed(metadata["sections"]);
    parsed.tensors = safetensors::parseTensors(header, file->getSize());
    return parsed;
  });
  archive.file = std::move(file);
  require(metadata["checksum"] == archive.computeChecksum(metadata),
          "the file is damaged: its checksum does not match");
  return archive;
}

void Archive::write(const fs::path &path, std::string_view format) const {
  if (file) {
    Archive loaded(sections);
    for (const auto &[name, tensor] : tensors)
      readTensor(name, 0, loaded.allocateTensor(name, tensor.type->name, tensor.shape),
                 tensor.byteCount);
    return loaded.write(path, format);
  }
  safetensors::Metadata metadata = {{"format", std::string(format)},
                                    {"format_version", std::to_string(READKV_ARCHIVE_VERSION)},
                                    {"sections", sections}};
  metadata["checksum"] = computeChecksum(metadata);
  const safetensors::Header header =
      translateJsonErrors([&] { return safetensors::createHeader(metadata, tensors); });
  std::vector<std::string_view> parts = {header.content};
  for (const std::string &name : header.tensorNames)
    parts.emplace_back(addresses.at(name), tensors.at(name).byteCount);
  writeFileDurably(path, parts);
}

void Archive::addTensorView(const std::string &name, std::string_view dtype,
                            std::vector<int64_t> shape, const void *data) {
  require(name.find('/') != std::string::npos,
          "the name of a tensor must have the form SECTION/NAME, but is {}", name);
  const auto [entry, isNew] = tensors.emplace(name, TensorInfo(name, dtype, std::move(shape)));
  require(isNew, "the names of tensors must be distinct, but {} is repeated", name);
  require(data || entry->second.byteCount == 0, "tensor {} has elements, but its data is null",
          name);
  addresses[name] = static_cast<const char *>(data);
}

std::byte *Archive::allocateTensor(const std::string &name, std::string_view dtype,
                                   std::vector<int64_t> shape) {
  const size_t bytes = TensorInfo(name, dtype, shape).byteCount;
  std::byte *data =
      allocations.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes)).get();
  addTensorView(name, dtype, std::move(shape), data);
  return data;
}

const Archive::TensorInfo &Archive::getTensor(const std::string &name) const {
  const auto found = tensors.find(name);
  require(found != tensors.end(), "the file has no tensor {}", name);
  return found->second;
}

void Archive::readTensor(const std::string &name, size_t offset, void *destination,
                         size_t bytes) const try {
  if (file)
    file->read(getTensor(name).offset + offset, destination, bytes);
  else if (bytes != 0)
    std::memcpy(destination, addresses.at(name) + offset, bytes);
} catch (const std::system_error &error) {
  throw Error(READKV_UNAVAILABLE, fmt::format("cannot read tensor {} of {}", name, error.what()),
              error.code().value());
}

std::string Archive::computeChecksum(const safetensors::Metadata &metadata) const {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  const auto hashWithTerminator = [&](const std::string &text) {
    XXH3_64bits_update(&state, text.c_str(), text.size() + 1);
  };
  for (const auto &[name, value] : metadata)
    if (name != "checksum")
      hashWithTerminator(fmt::format("{}:{}", name, value));
  std::vector<std::byte> chunk(file ? kHashChunkBytes : 0);
  for (const auto &[name, tensor] : tensors) {
    hashWithTerminator(
        fmt::format("{}:{}:{}", name, tensor.type->name, fmt::join(tensor.shape, ",")));
    if (!file) {
      XXH3_64bits_update(&state, addresses.at(name), tensor.byteCount);
      continue;
    }
    for (size_t offset = 0; offset < tensor.byteCount; offset += chunk.size()) {
      const size_t bytes = std::min(chunk.size(), tensor.byteCount - offset);
      readTensor(name, offset, chunk.data(), bytes);
      XXH3_64bits_update(&state, chunk.data(), bytes);
    }
  }
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

} // namespace readkv
