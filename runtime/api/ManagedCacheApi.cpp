// Managed caches, and the serialization of calls on them.
#include "api/Boundary.h"
#include "cache/ManagedCache.h"
#include "cuda/Driver.h"
#include "plan/Geometry.h"
#include "support/Process.h"

using namespace readkv;

struct readkv_managed_cache {
  explicit readkv_managed_cache(ManagedCache cache) : cache(std::move(cache)) {}

  ManagedCache cache;
  /// Recursive, so that a call from an allocator callback is rejected and does not deadlock.
  std::recursive_mutex mutex;
  bool isInCall = false;
  const unsigned forkDepth = getForkDepth();
};

namespace {

/// Exclusive access to a cache.
class CacheLock {
public:
  explicit CacheLock(readkv_managed_cache &handle) : handle(handle) {
    // A child cannot use CUDA, so a fork need not wait for a GPU's cache, but may inherit its mutex
    // locked.
    if (handle.cache.getDevice().isHost())
      forkBlocker.emplace();
    else if (handle.forkDepth != getForkDepth())
      fail(READKV_UNAVAILABLE, "{}", cuda::kForkAdvice);
    lock = std::unique_lock(handle.mutex);
    require(!handle.isInCall, "a cache must not be called from its own allocator");
    handle.isInCall = true;
  }
  CacheLock(const CacheLock &) = delete;
  ~CacheLock() { handle.isInCall = false; }

private:
  readkv_managed_cache &handle;
  std::optional<ForkBlocker> forkBlocker;
  std::unique_lock<std::recursive_mutex> lock;
};

/// Runs `body(ManagedCache &)` with the cache locked.
template <class Body>
readkv_status runLocked(readkv_managed_cache *handle, Body body) {
  return translateExceptions([&] {
    const CacheLock lock(requireNonNull(handle, "cache"));
    body(handle->cache);
  });
}

readkv_managed_cache_options resolveCacheOptions(const readkv_managed_cache_options *options) {
  return options ? resolveOptions(options, ManagedCache::getDefaultOptions())
                 : ManagedCache::getDefaultOptions();
}

template <class Handle>
void clearOutput(Handle **output) {
  if (output)
    *output = nullptr;
}

} // namespace

void readkv_managed_cache_options_init(readkv_managed_cache_options *options, size_t size) {
  initOptions(options, size, ManagedCache::getDefaultOptions());
}

readkv_status readkv_managed_cache_create(readkv_device *device, int32_t kv_heads, int32_t head_dim,
                                          const readkv_managed_cache_options *options,
                                          readkv_managed_cache **cache) {
  return translateExceptions([&] {
    readkv_managed_cache *&result = resetOutput(cache, "cache");
    result = new readkv_managed_cache(ManagedCache(requireNonNull(device, "device"), kv_heads,
                                                   head_dim, resolveCacheOptions(options)));
  });
}

readkv_status readkv_managed_cache_copy(readkv_managed_cache *cache, readkv_managed_cache **copy) {
  clearOutput(copy);
  return runLocked(cache, [&](ManagedCache &self) {
    readkv_managed_cache *&result = requireNonNull(copy, "copy");
    result = new readkv_managed_cache(self.clone());
  });
}

void readkv_managed_cache_destroy(readkv_managed_cache *cache) { delete cache; }

readkv_status readkv_managed_cache_append(readkv_managed_cache *cache, const readkv_array *keys,
                                          const readkv_array *values,
                                          const readkv_append_options *options, void *stream) {
  return runLocked(cache, [&](ManagedCache &self) {
    self.append(requireNonNull(keys, "keys"), requireNonNull(values, "values"),
                options ? resolveOptions(options, {}) : readkv_append_options{}, stream);
  });
}

void readkv_managed_cache_attend_options_init(const readkv_managed_cache *cache,
                                              readkv_attend_options *options, size_t size) {
  initOptions(options, size,
              cache ? createAttendDefaults(cache->cache.geometry) : readkv_attend_options{});
}

readkv_status readkv_managed_cache_attend(readkv_managed_cache *cache, const readkv_array *queries,
                                          const readkv_array *output,
                                          const readkv_attend_options *options, void *stream) {
  return runLocked(cache, [&](ManagedCache &self) {
    readkv_attend_options resolved = createAttendDefaults(self.geometry);
    if (options)
      resolved = resolveOptions(options, resolved);
    else
      resolved.reader = READKV_READER_FULL;
    self.attend(requireNonNull(queries, "queries"), requireNonNull(output, "output"), resolved,
                stream);
  });
}

readkv_status readkv_managed_cache_dequantize(readkv_managed_cache *cache, int32_t bits,
                                              const readkv_array *keys, const readkv_array *values,
                                              void *stream) {
  return runLocked(cache, [&](ManagedCache &self) {
    self.dequantize(bits, requireNonNull(keys, "keys"), requireNonNull(values, "values"), stream);
  });
}

readkv_status readkv_managed_cache_dequantize_range(readkv_managed_cache *cache, int32_t sequence,
                                                    int32_t first, int32_t count, int32_t bits,
                                                    const readkv_array *keys,
                                                    const readkv_array *values, void *stream) {
  return runLocked(cache, [&](ManagedCache &self) {
    self.dequantizeRange(sequence, first, count, bits, requireNonNull(keys, "keys"),
                         requireNonNull(values, "values"), stream);
  });
}

readkv_status readkv_managed_cache_crop(readkv_managed_cache *cache, const int32_t *lengths,
                                        size_t count) {
  return runLocked(cache,
                   [&](ManagedCache &self) { self.crop(requireSpan(lengths, count, "lengths")); });
}

readkv_status readkv_managed_cache_drop(readkv_managed_cache *cache, const int32_t *token_counts,
                                        size_t count) {
  return runLocked(cache, [&](ManagedCache &self) {
    self.drop(requireSpan(token_counts, count, "token_counts"));
  });
}

readkv_status readkv_managed_cache_select(readkv_managed_cache *cache, const int32_t *sequences,
                                          size_t count) {
  return runLocked(
      cache, [&](ManagedCache &self) { self.select(requireSpan(sequences, count, "sequences")); });
}

readkv_status readkv_managed_cache_get_lengths(readkv_managed_cache *cache, int32_t *lengths,
                                               size_t count) {
  return runLocked(
      cache, [&](ManagedCache &self) { self.copyLengths(requireSpan(lengths, count, "lengths")); });
}

readkv_status readkv_managed_cache_get_info(readkv_managed_cache *cache,
                                            readkv_managed_cache_info *info, size_t size) {
  return runLocked(cache, [&](ManagedCache &self) {
    const readkv_managed_cache_info result = self.getInfo();
    requireRange("size", size, 1, sizeof result);
    std::memcpy(&requireNonNull(info, "info"), &result, size);
  });
}

readkv_status readkv_managed_cache_get_profile(readkv_managed_cache *cache,
                                               readkv_profile_options *options) {
  return runLocked(cache, [&](ManagedCache &self) {
    const size_t size = resolveOptions(options, getProfileDefaults()).size;
    thread_local std::optional<ProfileArrays> arrays;
    arrays = self.getProfile().downloadArrays();
    initOptions(options, size, arrays->getOptions());
  });
}

readkv_status readkv_managed_cache_describe_plans(readkv_managed_cache *cache, const char **json) {
  clearOutput(json);
  return runLocked(cache, [&](ManagedCache &self) {
    thread_local std::string text;
    text = self.getPlans().describePlans();
    requireNonNull(json, "json") = text.c_str();
  });
}

readkv_status readkv_managed_cache_get_view(readkv_managed_cache *cache, int32_t is_written,
                                            void *stream, readkv_cache *view,
                                            const char **layout_id) {
  return runLocked(cache, [&](ManagedCache &self) {
    readkv_cache &result = requireNonNull(view, "view");
    requireNonNull(layout_id, "layout_id") = self.getLayout().id.c_str();
    result = self.getView(is_written != 0, stream);
  });
}

readkv_status readkv_managed_cache_export(readkv_managed_cache *cache, int32_t include_profile,
                                          readkv_archive **archive) {
  clearOutput(archive);
  return runLocked(cache, [&](ManagedCache &self) {
    readkv_archive *&result = requireNonNull(archive, "archive");
    result = new readkv_archive(self.exportArchive(include_profile != 0));
  });
}

readkv_status readkv_managed_cache_import(readkv_device *device, const readkv_archive *archive,
                                          const char *section,
                                          const readkv_managed_cache_options *options,
                                          readkv_managed_cache **cache) {
  return translateExceptions([&] {
    readkv_managed_cache *&result = resetOutput(cache, "cache");
    result = new readkv_managed_cache(ManagedCache::importArchive(
        requireNonNull(device, "device"), requireNonNull(archive, "archive").archive,
        &requireNonNull(section, "section"), resolveCacheOptions(options)));
  });
}

readkv_status readkv_managed_cache_save(readkv_managed_cache *cache, const char *path) {
  return translateExceptions([&] {
    requireNonNull(path, "path");
    // The cache is unlocked while the file is written.
    const Archive archive = [&] {
      const CacheLock lock(requireNonNull(cache, "cache"));
      return cache->cache.exportArchive(/*includesProfile=*/true);
    }();
    addPathToErrors(path, [&] { archive.write(path, READKV_CACHE_FORMAT); });
  });
}

readkv_status readkv_managed_cache_load(readkv_device *device, const char *path,
                                        const readkv_managed_cache_options *options,
                                        readkv_managed_cache **cache) {
  return translateExceptions([&] {
    readkv_managed_cache *&result = resetOutput(cache, "cache");
    const DeviceResources &resources = requireNonNull(device, "device");
    const readkv_managed_cache_options resolved = resolveCacheOptions(options);
    result = addPathToErrors(&requireNonNull(path, "path"), [&] {
      return new readkv_managed_cache(ManagedCache::importArchive(
          resources, Archive::open(path, READKV_CACHE_FORMAT), READKV_CACHE_SECTION, resolved));
    });
  });
}
