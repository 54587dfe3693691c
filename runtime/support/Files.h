// File reads and atomic writes. They throw std::system_error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace readkv {

namespace fs = std::filesystem;

enum class Access {
  Shared,
  /// A file is created with mode 0600, and is read only if no other user can have written it.
  Private
};

class FileDescriptor {
public:
  FileDescriptor(const fs::path &path, int flags, mode_t mode = 0);
  FileDescriptor(const FileDescriptor &) = delete;
  ~FileDescriptor();

  const fs::path path;
  const int descriptor;
};

/// A regular file that is open for reading. Thread-safe.
class InputFile {
public:
  InputFile(const fs::path &path, Access access);

  size_t getSize() const { return size; }
  void read(size_t offset, void *destination, size_t bytes) const;
  /// At most the first `maxBytes` bytes.
  std::string readPrefix(size_t maxBytes) const;

private:
  FileDescriptor file;
  size_t size;
};

inline std::string readFile(const fs::path &path, Access access, size_t maxBytes = SIZE_MAX) {
  return InputFile(path, access).readPrefix(maxBytes);
}

/// Writes a temporary file whose name starts with `path`, and renames it to `path`.
void writeFileAtomically(const fs::path &path, std::string_view content, Access access);

/// The same for user data, which is the concatenation of `parts`. It also follows symbolic links,
/// keeps the permissions of an existing file, and calls fsync before the rename.
void writeFileDurably(const fs::path &path, std::span<const std::string_view> parts);

constexpr size_t kHashLength = 32;

/// A non-cryptographic 128-bit hash in hexadecimal.
std::string computeHash(std::string_view content);

} // namespace readkv
