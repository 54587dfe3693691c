#include "support/Files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <random>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

namespace readkv {
namespace {

[[noreturn]] void throwSystemError(const fs::path &path, int error) {
  throw std::system_error(error, std::generic_category(), path.string());
}

struct stat getStatus(const FileDescriptor &file) {
  struct stat status;
  if (fstat(file.descriptor, &status) != 0)
    throwSystemError(file.path, errno);
  return status;
}

bool isWritableByOthers(const struct stat &status) {
  return status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

/// Repeats `transfer(offset)`, a read or a write, until it has processed `bytes` bytes.
template <class Transfer>
void transferAll(const FileDescriptor &file, size_t bytes, Transfer transfer) {
  for (size_t offset = 0; offset < bytes;) {
    const ssize_t count = transfer(offset);
    if (count > 0)
      offset += count;
    else if (count == 0 || errno != EINTR)
      throwSystemError(file.path, count < 0 ? errno : EIO);
  }
}

void writeAll(const FileDescriptor &file, std::string_view content) {
  transferAll(file, content.size(), [&](size_t offset) {
    return write(file.descriptor, content.data() + offset, content.size() - offset);
  });
}

/// Calls `fill` with a new file named `prefix` and a random suffix, and renames that to `path`.
template <class Fill>
void replaceFile(const fs::path &path, const fs::path &prefix, mode_t mode, Fill fill) {
  const FileDescriptor file(fmt::format("{}.{:08x}", prefix.string(), std::random_device()()),
                            O_WRONLY | O_CREAT | O_EXCL, mode);
  try {
    fill(file);
    fs::rename(file.path, path);
  } catch (...) {
    unlink(file.path.c_str());
    throw;
  }
}

} // namespace

// Without O_NONBLOCK, opening a FIFO would block until its other end is opened.
FileDescriptor::FileDescriptor(const fs::path &path, int flags, mode_t mode)
    : path(path), descriptor(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode)) {
  if (descriptor < 0)
    throwSystemError(path, errno);
}

FileDescriptor::~FileDescriptor() { close(descriptor); }

InputFile::InputFile(const fs::path &path, Access access) : file(path, O_RDONLY) {
  const struct stat status = getStatus(file);
  if (!S_ISREG(status.st_mode))
    throwSystemError(path, S_ISDIR(status.st_mode) ? EISDIR : EINVAL);
  if (access == Access::Private && isWritableByOthers(status))
    throwSystemError(path, EPERM);
  size = status.st_size;
}

void InputFile::read(size_t offset, void *destination, size_t bytes) const {
  transferAll(file, bytes, [&](size_t done) {
    return pread(file.descriptor, static_cast<char *>(destination) + done, bytes - done,
                 offset + done);
  });
}

std::string InputFile::readPrefix(size_t maxBytes) const {
  std::string content(std::min(size, maxBytes), '\0');
  read(0, content.data(), content.size());
  return content;
}

void writeFileAtomically(const fs::path &path, std::string_view content, Access access) {
  replaceFile(path, path, access == Access::Private ? 0600 : 0666,
              [&](const FileDescriptor &file) { writeAll(file, content); });
}

void writeFileDurably(const fs::path &path, std::span<const std::string_view> parts) {
  constexpr int kMaxSymlinkDepth = 40;
  // The rename would replace a device or a FIFO, such as /dev/null.
  if (fs::is_other(path))
    throwSystemError(path, EINVAL);
  // fs::canonical would not follow a link whose target does not exist yet.
  fs::path target = path;
  for (int depth = 0; fs::is_symlink(target); ++depth) {
    if (depth == kMaxSymlinkDepth)
      throwSystemError(path, ELOOP);
    target = target.parent_path() / fs::read_symlink(target);
  }
  // A fixed prefix, because the target's name may already have the maximum length.
  replaceFile(target, target.parent_path() / ".readkv", 0666, [&](const FileDescriptor &file) {
    if (fs::is_regular_file(target))
      fs::permissions(file.path, fs::status(target).permissions());
    for (const std::string_view part : parts)
      writeAll(file, part);
    if (fsync(file.descriptor) != 0)
      throwSystemError(path, errno);
  });
}

std::string computeHash(std::string_view content) {
  const XXH128_hash_t hash = XXH3_128bits(content.data(), content.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

} // namespace readkv
