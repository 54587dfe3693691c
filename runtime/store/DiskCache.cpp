// An entry is a checksum, the launch data on one line, and the code. The checksum also covers the
// key, so a valid entry under another name is a miss too.
#include "store/DiskCache.h"

#include "support/Process.h"

#include <sys/stat.h>

namespace readkv {
namespace {

constexpr uintmax_t kCapacity = uintmax_t{256} << 20;
constexpr std::string_view kExtension = ".kernel";

/// The directory may hold unrelated files. Temporary files of a killed writer count as entries.
bool isCacheEntry(const fs::path &path) {
  return path.filename().string().find(kExtension) == kHashLength;
}

void createPrivateDirectory(const fs::path &directory) {
  std::error_code ignored; // The following write reports the failure.
  if (directory.has_relative_path() && !fs::exists(directory, ignored)) {
    createPrivateDirectory(directory.parent_path());
    mkdir(directory.c_str(), 0700);
  }
}

} // namespace

fs::path getCacheDirectory() {
  if (const auto directory = getEnvironmentVariable("READKV_CACHE_DIR"))
    return *directory;
  if (const auto directory = getEnvironmentVariable("XDG_CACHE_HOME");
      directory && directory->starts_with('/'))
    return fs::path(*directory) / "readkv";
  if (const auto home = getEnvironmentVariable("HOME"))
    return fs::path(*home) / ".cache/readkv";
  return {};
}

DiskCache::DiskCache() : directory(getCacheDirectory()) {}

fs::path DiskCache::getEntryPath(const std::string &key) const {
  return directory / computeHash(key).append(kExtension);
}

std::optional<Artifact> DiskCache::find(const std::string &key) const try {
  const fs::path path = getEntryPath(key);
  if (directory.empty() || fs::file_size(path) > kCapacity)
    return std::nullopt;
  const std::string content = readFile(path, Access::Private);
  const std::string body = content.substr(std::min(kHashLength, content.size()));
  if (!content.starts_with(computeHash(key + body)))
    return std::nullopt;

  std::error_code readOnly;
  fs::last_write_time(path, fs::file_time_type::clock::now(), readOnly);
  const size_t lineEnd = body.find('\n');
  return Artifact{nlohmann::json::parse(body.substr(0, lineEnd)), body.substr(lineEnd + 1),
                  "cache"};
} catch (const std::system_error &) {
  return std::nullopt;
}

void DiskCache::store(const std::string &key, const Artifact &artifact) const try {
  if (directory.empty())
    return;
  createPrivateDirectory(directory);
  const std::string body = artifact.launch.dump() + '\n' + artifact.code;
  writeFileAtomically(getEntryPath(key), computeHash(key + body) + body, Access::Private);
  evict();
} catch (const std::system_error &) {
  return; // The next process compiles again.
}

std::vector<DiskCache::Entry> DiskCache::listEntries() const {
  std::vector<Entry> found;
  std::error_code error;
  for (fs::directory_iterator file(directory, error), end; file != end; file.increment(error)) {
    if (!isCacheEntry(file->path()))
      continue;
    // Another process may remove the file at any moment.
    Entry entry{file->path(), file->last_write_time(error), file->file_size(error)};
    if (!error)
      found.push_back(std::move(entry));
  }
  return found;
}

void DiskCache::evict() const {
  std::vector<Entry> newestFirst = listEntries();
  std::ranges::sort(newestFirst, std::greater(), &Entry::lastUse);
  uintmax_t bytes = 0;
  std::error_code ignored;
  for (const Entry &entry : newestFirst) {
    bytes += entry.bytes;
    if (bytes > kCapacity)
      fs::remove(entry.path, ignored);
  }
}

nlohmann::json DiskCache::describe() const {
  const std::vector<Entry> all = listEntries();
  uintmax_t bytes = 0;
  for (const Entry &entry : all)
    bytes += entry.bytes;
  return {{"path", directory.string()}, {"entries", all.size()}, {"bytes", bytes}};
}

} // namespace readkv
