// The container of cache files. docs/file-formats.md gives the format.
#pragma once

#include "file/Safetensors.h"
#include "support/Error.h"
#include "support/Files.h"

#include <memory>

namespace readkv {

/// The settings of sections, and tensors that are all in memory or all in one open file.
class Archive {
public:
  using TensorInfo = safetensors::TensorInfo;

  /// `sections` is a JSON object.
  explicit Archive(std::string sections);

  /// Verifies the whole file.
  static Archive open(const fs::path &path, std::string_view format);
  void write(const fs::path &path, std::string_view format) const;

  /// `data` must outlive the archive.
  void addTensorView(const std::string &name, std::string_view dtype, std::vector<int64_t> shape,
                     const void *data);
  /// Returns uninitialized memory that the archive owns.
  std::byte *allocateTensor(const std::string &name, std::string_view dtype,
                            std::vector<int64_t> shape);

  const std::string &getSections() const { return sections; }
  const safetensors::TensorInfos &getTensors() const { return tensors; }
  /// Rejects an unknown `name`.
  const TensorInfo &getTensor(const std::string &name) const;
  /// Null if the tensor is in a file.
  const char *getData(const std::string &name) const { return file ? nullptr : addresses.at(name); }
  /// Copies `bytes` bytes from `offset` within a tensor, which must contain that range.
  void readTensor(const std::string &name, size_t offset, void *destination, size_t bytes) const;

private:
  std::string computeChecksum(const safetensors::Metadata &metadata) const;

  std::string sections;
  safetensors::TensorInfos tensors;
  std::map<std::string, const char *> addresses;
  std::vector<std::unique_ptr<std::byte[]>> allocations;
  std::unique_ptr<InputFile> file;
};

/// Prefixes the message of an invalid file with `path`, and converts a std::system_error to
/// READKV_UNAVAILABLE with its errno.
template <class Body>
auto addPathToErrors(std::string_view path, Body body) try {
  return body();
} catch (const Error &error) {
  if (error.status != READKV_INVALID_ARGUMENT && error.status != READKV_COMPILE_ERROR)
    throw;
  fail(error.status, "{}: {}", path, error.what());
} catch (const std::system_error &error) {
  throw Error(READKV_UNAVAILABLE, fmt::format("{}: {}", path, error.code().message()),
              error.code().value());
}

} // namespace readkv
