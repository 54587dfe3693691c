// A managed cache whose calls take and return host vectors.
#pragma once

#include "Layer.h"

using CacheHandle =
    std::unique_ptr<readkv_managed_cache, HandleDeleter<readkv_managed_cache_destroy>>;

inline readkv_managed_cache_options createCacheOptions(int32_t batch = 1) {
  readkv_managed_cache_options options;
  readkv_managed_cache_options_init(&options, sizeof options);
  options.batch = batch;
  return options;
}

/// The elements of one token's keys or values.
constexpr int64_t kTokenSize = kKvHeads * kDim;

struct TestCache {
  explicit TestCache(readkv_device *device,
                     const readkv_managed_cache_options &options = createCacheOptions())
      : device(device) {
    readkv_managed_cache *cache = nullptr;
    checkStatus(readkv_managed_cache_create(device, kKvHeads, kDim, &options, &cache));
    handle.reset(cache);
  }

  readkv_managed_cache *get() const { return handle.get(); }

  readkv_managed_cache_info getInfo() const {
    readkv_managed_cache_info info;
    checkStatus(readkv_managed_cache_get_info(get(), &info, sizeof info));
    return info;
  }

  std::vector<int32_t> getLengths() const {
    std::vector<int32_t> lengths(getInfo().batch);
    checkStatus(readkv_managed_cache_get_lengths(get(), lengths.data(), lengths.size()));
    return lengths;
  }

  /// `keys` is [batch, kKvHeads, tokens, kDim], and also serves as the values.
  readkv_status append(const std::vector<float> &keys, std::vector<int32_t> counts = {}) const {
    const int64_t batch = getInfo().batch;
    const Tensor<float> tensor(
        device, {batch, kKvHeads, std::ssize(keys) / batch / kTokenSize, kDim}, keys);
    readkv_append_options options;
    readkv_append_options_init(&options, sizeof options);
    if (!counts.empty())
      options.counts = readkv_dense_array(counts.data(), READKV_I32, 1, &batch);
    return readkv_managed_cache_append(get(), &tensor, &tensor, &options, nullptr);
  }

  /// The keys, followed by the values, with zeros past the end of a sequence.
  std::vector<float> dequantize() const {
    const readkv_managed_cache_info info = getInfo();
    const std::vector<int64_t> shape = {info.batch, kKvHeads, info.max_length, kDim};
    const Tensor<float> keys(device, shape), values(device, shape);
    checkStatus(readkv_managed_cache_dequantize(get(), 8, &keys, &values, nullptr));
    std::vector<float> elements = keys.read();
    const std::vector<float> valueElements = values.read();
    elements.insert(elements.end(), valueElements.begin(), valueElements.end());
    return elements;
  }

  readkv_status load(const fs::path &path) {
    readkv_managed_cache *cache = nullptr;
    const readkv_status status = readkv_managed_cache_load(device, path.c_str(), nullptr, &cache);
    if (cache)
      handle.reset(cache);
    return status;
  }

  readkv_device *device;
  CacheHandle handle;
};
