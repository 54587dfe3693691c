#include "Layer.h"

#include <cmath>
#include <random>

namespace {

std::vector<float> generateSkewedBases(unsigned seed) {
  std::vector<float> bases = generateGaussians(kKvHeads * kDim * kDim, seed);
  for (size_t i = 0; i < bases.size(); ++i)
    bases[i] = bases[i] * 0.04f + (i / kDim % kDim == i % kDim ? 1.f : 0.f);
  return bases;
}

std::vector<int32_t> createReversedPageIndices(int64_t count) {
  std::vector<int32_t> pages(count);
  std::iota(pages.rbegin(), pages.rend(), 0);
  return pages;
}

readkv_attend_options getAttendDefaults(const PlanHandle &plan) {
  readkv_attend_options options;
  readkv_attend_options_init(plan.get(), &options, sizeof options);
  return options;
}

} // namespace

std::vector<float> generateGaussians(size_t count, unsigned seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  std::vector<float> numbers(count);
  std::ranges::generate(numbers, [&] { return normal(generator); });
  return numbers;
}

double computeRelativeError(const std::vector<float> &result, const std::vector<float> &expected) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(result.at(i) - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

ProfileData::ProfileData()
    : keyMean(generateGaussians(kKvHeads * kDim, 1)), keyBasis(generateSkewedBases(2)),
      valueMean(generateGaussians(kKvHeads * kDim, 3)), valueBasis(generateSkewedBases(4)) {
  for (float &mean : valueMean)
    mean *= 0.1f;
  readkv_profile_options_init(&options, sizeof options);
  options.kv_heads = kKvHeads;
  options.key_dim = kDim;
  options.value_dim = kDim;
  options.key_mean = keyMean.data();
  options.key_basis = keyBasis.data();
  options.value_mean = valueMean.data();
  options.value_basis = valueBasis.data();
}

readkv_status ProfileData::create(readkv_device *device, ProfileHandle &profile) const {
  readkv_profile *created = nullptr;
  const readkv_status status = readkv_profile_create(device, &options, &created);
  profile.reset(created);
  return status;
}

Layer::Layer(readkv_device *device, int64_t batch, int64_t tokens,
             const readkv_plan_options &options)
    : batch(batch), tokens(tokens), plan(createPlan(device, options)),
      tableWidth((tokens - 1) / readkv_plan_page_tokens(plan.get()) + 1),
      pages(device, {batch * tableWidth, readkv_plan_page_bytes(plan.get())}),
      table(device, {batch, tableWidth}, createReversedPageIndices(batch * tableWidth)),
      lengths(device, {batch}, std::vector<int32_t>(batch, tokens)),
      keys(device, {batch, kKvHeads, tokens, kDim},
           generateGaussians(batch * kKvHeads * tokens * kDim, 5)),
      values(device, {batch, kKvHeads, tokens, kDim},
             generateGaussians(batch * kKvHeads * tokens * kDim, 6)),
      queries(device, {batch, kQueryHeads, 1, kDim},
              generateGaussians(batch * kQueryHeads * kDim, 7)),
      output(device, {batch, kQueryHeads, 1, kDim}), attendOptions(getAttendDefaults(plan)),
      workspace(device, {static_cast<int64_t>(computeWorkspaceSize(options.kernels))}),
      execution{workspace.data, static_cast<size_t>(workspace.sizes[0]), nullptr} {
  checkStatus(ProfileData().create(device, profile));
  readkv_append_options_init(&appendOptions, sizeof appendOptions);
}

size_t Layer::computeWorkspaceSize(uint32_t kernels) const {
  size_t maxBytes = 0;
  for (const uint32_t kernel :
       {READKV_KERNEL_APPEND, READKV_KERNEL_ATTEND, READKV_KERNEL_DEQUANTIZE}) {
    size_t bytes = 0;
    if (kernels & kernel)
      checkStatus(readkv_plan_workspace_size(plan.get(), kernel, batch,
                                             kernel == READKV_KERNEL_ATTEND ? 1 : tokens,
                                             tableWidth, &attendOptions, &bytes));
    maxBytes = std::max(maxBytes, bytes);
  }
  return maxBytes;
}

readkv_status Layer::append() {
  const readkv_cache view = getCacheView();
  return readkv_append(plan.get(), &view, &keys, &values, &appendOptions, &execution);
}

readkv_status Layer::attend() {
  const readkv_cache view = getCacheView();
  return readkv_attend(plan.get(), &view, &queries, &output, &attendOptions, &execution);
}

readkv_status Layer::dequantize(int32_t bits) {
  const readkv_cache view = getCacheView();
  return readkv_dequantize(plan.get(), &view, bits, &keys, &values, &execution);
}

std::vector<float> Layer::run() {
  checkStatus(append());
  checkStatus(attend());
  return output.read();
}

std::vector<float> Layer::computeExactOutput() const {
  const std::vector<float> q = queries.read(), k = keys.read(), v = values.read();
  std::vector<float> result(q.size());
  for (int64_t head = 0; head < batch * kQueryHeads; ++head) {
    const float *query = &q[head * kDim];
    const int64_t first = head / (kQueryHeads / kKvHeads) * tokens * kDim;
    std::vector<double> weights(tokens);
    for (int64_t token = 0; token < tokens; ++token)
      weights[token] = std::exp(
          std::inner_product(query, query + kDim, &k[first + token * kDim], 0.0) / std::sqrt(kDim));
    const double sumExp = std::reduce(weights.begin(), weights.end());
    for (int64_t i = 0; i < tokens * kDim; ++i)
      result[head * kDim + i % kDim] += weights[i / kDim] / sumExp * v[first + i];
  }
  return result;
}
