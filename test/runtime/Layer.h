// One attention layer with seeded data, as an engine would hold it.
#pragma once

#include "Support.h"

#include <numeric>

/// A dense array in a device's memory. It can be passed, and altered, as a readkv_array.
template <class Element>
class Tensor : public readkv_array {
public:
  /// Zeros, unless `content` is given.
  Tensor(readkv_device *device, const std::vector<int64_t> &shape,
         const std::vector<Element> &content = {})
      : readkv_array(readkv_dense_array(nullptr, kType, shape.size(), shape.data())),
        device(device), count(std::reduce(shape.begin(), shape.end(), 1L, std::multiplies())) {
    checkStatus(readkv_allocate(device, count * sizeof(Element), &memory));
    data = memory;
    write(content.empty() ? std::vector<Element>(count) : content);
  }
  Tensor(const Tensor &) = delete;
  ~Tensor() { readkv_free(device, memory); }

  void write(const std::vector<Element> &content) {
    checkStatus(readkv_copy(device, memory, content.data(), content.size() * sizeof(Element),
                            READKV_HOST_TO_DEVICE, nullptr));
  }

  std::vector<Element> read() const {
    std::vector<Element> content(count);
    checkStatus(readkv_copy(device, content.data(), memory, count * sizeof(Element),
                            READKV_DEVICE_TO_HOST, nullptr));
    checkStatus(readkv_synchronize(device, nullptr));
    return content;
  }

private:
  static constexpr readkv_dtype kType = std::is_same_v<Element, float> ? READKV_F32
                                        : sizeof(Element) == 8         ? READKV_I64
                                        : sizeof(Element) == 4         ? READKV_I32
                                                                       : READKV_I8;
  readkv_device *device;
  size_t count;
  void *memory = nullptr;
};

std::vector<float> generateGaussians(size_t count, unsigned seed);

/// |result - expected| / |expected|
double computeRelativeError(const std::vector<float> &result, const std::vector<float> &expected);

/// A profile whose bases are neither symmetric nor orthogonal, so that a wrong transpose or inverse
/// shows in the results.
struct ProfileData {
  ProfileData();

  readkv_status create(readkv_device *device, ProfileHandle &profile) const;

  std::vector<float> keyMean, keyBasis, valueMean, valueBasis;
  readkv_profile_options options;
};

/// A cache of `batch` sequences of `tokens` tokens, and one query token for each. The members are
/// public, so that a test can invalidate one before a call.
struct Layer {
  Layer(readkv_device *device, int64_t batch, int64_t tokens,
        const readkv_plan_options &options = createPlanOptions());

  readkv_cache getCacheView() const { return {profile.get(), pages, table, lengths, starts}; }
  size_t computeWorkspaceSize(uint32_t kernels) const;

  readkv_status append();
  readkv_status attend();
  /// Into `keys` and `values`.
  readkv_status dequantize(int32_t bits);
  /// Appends, attends and returns the output.
  std::vector<float> run();
  /// Attention over the original keys and values.
  std::vector<float> computeExactOutput() const;

  int64_t batch;
  int64_t tokens;
  PlanHandle plan;
  ProfileHandle profile;
  int64_t tableWidth;
  Tensor<int8_t> pages;
  Tensor<int32_t> table;
  Tensor<int32_t> lengths;
  Tensor<float> keys, values, queries, output;
  readkv_array starts{};
  readkv_append_options appendOptions;
  readkv_attend_options attendOptions;
  Tensor<int8_t> workspace;
  readkv_execution execution;
};
