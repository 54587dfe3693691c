// One attention layer on the CPU, which cycles through copies of its KV cache so that each call
// misses the CPU's caches.
#pragma once

#include <readkv/readkv.h>

#include <memory>
#include <vector>

constexpr int64_t kQueryHeads = 32, kKVHeads = 8, kDim = 128;

struct RatePair {
  double keyBits, valueBits;
};

/// Every method throws std::runtime_error if a call fails or a result is wrong.
class ColdCacheLayer {
public:
  /// Calls that read 2 bits per scalar transfer at least `evictionBytes` before they reuse a copy.
  ColdCacheLayer(int64_t tokenCount, int64_t evictionBytes);

  int64_t getTokenCount() const { return length; }

  /// Stores the last `count` tokens again, in the next copy.
  void append(int64_t count);
  /// Attends to the next copy, with one query token or none.
  void attend(RatePair rates, int64_t queryTokens = 1);

  /// Checks attention over the latest copy against the arithmetic error bound of docs/method.md,
  /// and its codes against the inputs. Returns the relative error against exact attention.
  double validateOutput(RatePair rates);

private:
  template <class Handle>
  using UniqueHandle = std::unique_ptr<Handle, void (*)(Handle *)>;

  std::shared_ptr<void> allocate(size_t bytes) const;
  readkv_attend_options createAttendOptions(RatePair rates) const;
  void attend(const readkv_attend_options &options, int64_t queryTokens);
  void moveToNextCopy();
  std::vector<double> computeReferenceAttention(const std::vector<float> &k,
                                                const std::vector<float> &v) const;

  int32_t length;
  UniqueHandle<readkv_device> device{nullptr, readkv_device_close};
  UniqueHandle<readkv_profile> profile{nullptr, readkv_profile_destroy};
  UniqueHandle<readkv_plan> plan{nullptr, readkv_plan_destroy};
  std::vector<float> keys, values, queries, output;
  std::vector<int32_t> pageTable;
  std::shared_ptr<void> pagePool, workspace;
  int64_t copyBytes = 0, copyCount = 0, copyIndex = 0;
  readkv_cache cache{};
  readkv_execution execution{};
};
