#include "ColdCacheLayer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>

namespace {

constexpr int kStoredBits = 8;
constexpr float kLogitDeviation = 2;

void checkStatus(readkv_status status) {
  if (status != READKV_OK)
    throw std::runtime_error(readkv_last_error());
}

readkv_array createDenseArray(void *data, readkv_dtype dtype,
                              std::initializer_list<int64_t> sizes) {
  return readkv_dense_array(data, dtype, sizes.size(), sizes.begin());
}

/// The last `count` tokens of one sequence.
readkv_array viewLastTokens(std::vector<float> &sequence, int64_t headCount, int64_t count) {
  const int64_t tokenCount = sequence.size() / (headCount * kDim);
  readkv_array array = createDenseArray(&sequence[(tokenCount - count) * kDim], READKV_F32,
                                        {1, headCount, tokenCount, kDim});
  array.sizes[2] = count;
  return array;
}

std::vector<float> generateGaussians(int64_t count, float deviation, unsigned seed) {
  std::mt19937 rng(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> numbers(count);
  std::ranges::generate(numbers, [&] { return normal(rng); });
  return numbers;
}

/// |result - expected| / |expected|
double computeRelativeError(const auto &result, const auto &expected) {
  double squaredError = 0, squaredNorm = 0;
  for (size_t i = 0; i < result.size(); ++i) {
    squaredError += std::pow(double(result[i]) - expected[i], 2);
    squaredNorm += std::pow(double(expected[i]), 2);
  }
  return std::sqrt(squaredError / squaredNorm);
}

/// The kernels do the same work for any basis, and the identity lets validation select channels.
readkv_profile *createIdentityProfile(readkv_device *device) {
  std::vector<float> mean(kKVHeads * kDim), basis(kKVHeads * kDim * kDim);
  for (int64_t row = 0; row < kKVHeads * kDim; ++row)
    basis[row * kDim + row % kDim] = 1;
  readkv_profile_options options;
  readkv_profile_options_init(&options, sizeof options);
  options.kv_heads = kKVHeads;
  options.key_dim = options.value_dim = kDim;
  options.key_mean = options.value_mean = mean.data();
  options.key_basis = options.value_basis = basis.data();
  readkv_profile *profile = nullptr;
  checkStatus(readkv_profile_create(device, &options, &profile));
  return profile;
}

readkv_plan *createPlan(readkv_device *device) {
  readkv_plan_options options;
  readkv_plan_options_init(&options, sizeof options);
  options.q_heads = kQueryHeads;
  options.kv_heads = kKVHeads;
  options.key_dim = options.value_dim = kDim;
  readkv_plan *plan = nullptr;
  checkStatus(readkv_plan_create(device, &options, &plan));
  return plan;
}

} // namespace

ColdCacheLayer::ColdCacheLayer(int64_t tokenCount, int64_t evictionBytes)
    : length(tokenCount), keys(generateGaussians(kKVHeads * tokenCount * kDim, 1, 1)),
      values(generateGaussians(keys.size(), 1, 2)),
      queries(generateGaussians(kQueryHeads * kDim, kLogitDeviation, 3)), output(queries.size()) {
  readkv_device *rawDevice = nullptr;
  checkStatus(readkv_device_open("cpu", nullptr, &rawDevice));
  device.reset(rawDevice);
  profile.reset(createIdentityProfile(rawDevice));
  plan.reset(createPlan(rawDevice));

  const int64_t pageBytes = readkv_plan_page_bytes(plan.get());
  const int64_t pageCount = (tokenCount - 1) / readkv_plan_page_tokens(plan.get()) + 1;
  pageTable.resize(pageCount);
  std::iota(pageTable.begin(), pageTable.end(), 0);
  copyBytes = pageCount * pageBytes;
  copyCount = evictionBytes * (kStoredBits / 2) / copyBytes + 1;
  pagePool = allocate(copyCount * copyBytes);
  cache.profile = profile.get();
  cache.pages = createDenseArray(pagePool.get(), READKV_I8, {pageCount, pageBytes});
  cache.page_table = createDenseArray(pageTable.data(), READKV_I32, {1, pageCount});
  cache.lengths = createDenseArray(&length, READKV_I32, {1});

  const uint32_t kernels = READKV_KERNEL_APPEND | READKV_KERNEL_ATTEND | READKV_KERNEL_DEQUANTIZE;
  checkStatus(readkv_plan_workspace_size(plan.get(), kernels, 1, tokenCount, pageCount, nullptr,
                                         &execution.workspace_bytes));
  workspace = allocate(execution.workspace_bytes);
  execution.workspace = workspace.get();

  append(tokenCount);
  const void *firstCopy = cache.pages.data;
  for (moveToNextCopy(); cache.pages.data != firstCopy; moveToNextCopy())
    std::memcpy(cache.pages.data, firstCopy, copyBytes);
}

std::shared_ptr<void> ColdCacheLayer::allocate(size_t bytes) const {
  void *memory = nullptr;
  checkStatus(readkv_allocate(device.get(), bytes, &memory));
  return {memory, [rawDevice = device.get()](void *block) { readkv_free(rawDevice, block); }};
}

void ColdCacheLayer::moveToNextCopy() {
  copyIndex = (copyIndex + 1) % copyCount;
  cache.pages.data = static_cast<char *>(pagePool.get()) + copyIndex * copyBytes;
}

void ColdCacheLayer::append(int64_t count) {
  moveToNextCopy();
  const readkv_array k = viewLastTokens(keys, kKVHeads, count),
                     v = viewLastTokens(values, kKVHeads, count);
  checkStatus(readkv_append(plan.get(), &cache, &k, &v, nullptr, &execution));
}

readkv_attend_options ColdCacheLayer::createAttendOptions(RatePair rates) const {
  readkv_attend_options options;
  readkv_attend_options_init(plan.get(), &options, sizeof options);
  options.key_bits = rates.keyBits;
  options.value_bits = rates.valueBits;
  return options;
}

void ColdCacheLayer::attend(RatePair rates, int64_t queryTokens) {
  moveToNextCopy();
  attend(createAttendOptions(rates), queryTokens);
}

void ColdCacheLayer::attend(const readkv_attend_options &options, int64_t queryTokens) {
  const readkv_array q = viewLastTokens(queries, kQueryHeads, queryTokens);
  const readkv_array out = viewLastTokens(output, kQueryHeads, queryTokens);
  checkStatus(readkv_attend(plan.get(), &cache, &q, &out, &options, &execution));
}

std::vector<double> ColdCacheLayer::computeReferenceAttention(const std::vector<float> &k,
                                                              const std::vector<float> &v) const {
  std::vector<double> result(queries.size()), weights(length);
  for (int64_t head = 0; head < kQueryHeads; ++head) {
    const int64_t first = head / (kQueryHeads / kKVHeads) * length;
    const float *query = &queries[head * kDim];
    for (int64_t token = 0; token < length; ++token) {
      const double dot = std::inner_product(query, query + kDim, &k[(first + token) * kDim], 0.0);
      weights[token] = std::exp(dot / std::sqrt(kDim)); // These logits are far from overflow.
    }
    const double sumExp = std::reduce(weights.begin(), weights.end());
    for (int64_t token = 0; token < length; ++token)
      for (int64_t channel = 0; channel < kDim; ++channel)
        result[head * kDim + channel] +=
            weights[token] / sumExp * v[(first + token) * kDim + channel];
  }
  return result;
}

double ColdCacheLayer::validateOutput(RatePair rates) {
  std::vector<int8_t> keyDepths(kKVHeads * kDim), valueDepths(kKVHeads * length);
  readkv_attend_options options = createAttendOptions(rates);
  options.key_depths = createDenseArray(keyDepths.data(), READKV_I8, {1, 1, kKVHeads, kDim});
  options.value_depths = createDenseArray(valueDepths.data(), READKV_I8, {1, 1, kKVHeads, length});
  attend(options, 1);

  // An unread scalar dequantizes to the mean, which is 0.
  std::vector<float> k(keys.size()), v(k), keysRead(k), valuesRead(k);
  const readkv_array kArray = viewLastTokens(k, kKVHeads, length);
  const readkv_array vArray = viewLastTokens(v, kKVHeads, length);
  for (int bits = 1; bits <= kStoredBits; ++bits) {
    checkStatus(readkv_dequantize(plan.get(), &cache, bits, &kArray, &vArray, &execution));
    for (int64_t vector = 0; vector < kKVHeads * length; ++vector) {
      const int8_t *channelDepths = &keyDepths[vector / length * kDim];
      for (int64_t channel = 0, index = vector * kDim; channel < kDim; ++channel, ++index) {
        keysRead[index] = channelDepths[channel] == bits ? k[index] : keysRead[index];
        valuesRead[index] = valueDepths[vector] == bits ? v[index] : valuesRead[index];
      }
    }
  }
  if (!(computeRelativeError(k, keys) + computeRelativeError(v, values) < 1.0 / 32))
    throw std::runtime_error("the dequantized cache differs from the appended keys and values");

  const std::vector<double> expectedAtDepths = computeReferenceAttention(keysRead, valuesRead);
  const std::vector<double> exact = computeReferenceAttention(keys, values);
  if (!(computeRelativeError(output, expectedAtDepths) <=
        computeRelativeError(exact, expectedAtDepths) / 3 + 1.0 / 256))
    throw std::runtime_error("the output differs from float64 attention at the depths read");
  return computeRelativeError(output, exact);
}
