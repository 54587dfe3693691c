// Compiled kernels on disk, one file each. Any file system error is treated as a cache miss.
#pragma once

#include "kernel/Artifact.h"
#include "support/Files.h"

#include <optional>

namespace readkv {

/// READKV_CACHE_DIR, or else a directory in the user's XDG cache. Empty if there is no home.
fs::path getCacheDirectory();

class DiskCache {
public:
  DiskCache();

  std::optional<Artifact> find(const std::string &key) const;
  void store(const std::string &key, const Artifact &artifact) const;

  /// {"path", "entries", "bytes"}
  nlohmann::json describe() const;

private:
  struct Entry {
    fs::path path;
    fs::file_time_type lastUse;
    uintmax_t bytes;
  };

  fs::path getEntryPath(const std::string &key) const;
  std::vector<Entry> listEntries() const;
  void evict() const;

  /// Empty if the user has no home directory, which disables the cache.
  fs::path directory;
};

} // namespace readkv
