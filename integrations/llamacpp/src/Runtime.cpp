#include "Runtime.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace readkv::llamacpp {
namespace {

// Relative. Fine-tuning and rounding to 16 bits change normalization weights by less.
constexpr double kSignatureTolerance = 0.02;

thread_local int threadCount = 1;

// ggml computes on OpenMP's threads too, so no second thread pool competes with them.
void runParallelFor(void *, int32_t count, void (*task)(void *, int32_t), void *argument) {
#pragma omp parallel for num_threads(threadCount) schedule(dynamic) if (count > 1)
  for (int32_t index = 0; index < count; ++index)
    task(argument, index);
}

double readTolerance() {
  const char *text = std::getenv("READKV_TOLERANCE");
  if (!text)
    return READKV_DEFAULT_TOLERANCE;
  char *end = nullptr;
  const double tolerance = std::strtod(text, &end);
  require(!*end && tolerance > 0 && std::isfinite(tolerance),
          "READKV_TOLERANCE: expected a positive number, got '", text, "'");
  return tolerance;
}

} // namespace

Runtime &Runtime::get() {
  // Never destroyed, because ggml may free buffers during static destruction.
  static Runtime &runtime = *new Runtime;
  return runtime;
}

void Runtime::setThreadCount(int count) { threadCount = count; }

Runtime::Runtime() : tolerance(readTolerance()) {
  const char *path = std::getenv("READKV_PROFILE");
  require(path, "READKV_PROFILE is not set. Create the model's profile with readkv-gguf-calibrate");
  profilePath = path;
  if (readkv_profile_file_open(path, &profileFile) != READKV_OK)
    exitWithError("READKV_PROFILE: ", readkv_last_error());
  parseMetadata();
  for (int index = 0; index < std::ssize(signatures); ++index)
    if (readkv_profile_file_has_layer(profileFile, index))
      compact |= getLayerProfile(index).fitted_bits.key == READKV_COMPACT_KEY_BITS;

  readkv_device_options options;
  readkv_device_options_init(&options, sizeof options);
  options.parallel_for = runParallelFor;
  checkStatus(readkv_device_open("cpu", &options, &device));
}

void Runtime::parseMetadata() try {
  const auto metadata = nlohmann::json::parse(readkv_profile_file_get_metadata(profileFile));
  const auto model = nlohmann::json::parse(metadata.value("model", "{}"));
  require(model.value("architecture", "") == "gguf", "READKV_PROFILE: expected a profile from ",
          "readkv-gguf-calibrate, got '", profilePath,
          "'. GGUF files order key channels differently");
  modelName = model.at("name");
  profileId = std::stoull(metadata.at("sha256").get<std::string>().substr(0, 16), nullptr, 16);
  const std::vector<float> numbers = model.at("signature");
  signatures.resize(readkv_profile_file_get_layer_count(profileFile));
  const size_t byteCount = signatures.size() * sizeof(LayerSignature);
  require(numbers.size() * sizeof(float) == byteCount, "READKV_PROFILE: expected a signature of ",
          byteCount / sizeof(float), " numbers, got ", numbers.size());
  std::memcpy(static_cast<void *>(signatures.data()), numbers.data(), byteCount);
} catch (const std::exception &error) {
  exitWithError("READKV_PROFILE: invalid metadata in '", profilePath, "': ", error.what());
}

readkv_profile_options Runtime::getLayerProfile(int layerIndex) const {
  require(layerIndex < std::ssize(signatures) &&
              readkv_profile_file_has_layer(profileFile, layerIndex),
          "READKV_PROFILE was fitted for another model, ", modelName, ", and has no layer ",
          layerIndex);
  readkv_profile_options options;
  readkv_profile_options_init(&options, sizeof options);
  checkStatus(readkv_profile_file_get_layer(profileFile, layerIndex, &options));
  return options;
}

bool Runtime::isSensitive(int layerIndex) const {
  return readkv_profile_file_is_sensitive(profileFile, layerIndex, READKV_NOISE_BITS);
}

void Runtime::checkSignature(int layerIndex, const LayerSignature &signature) const {
  const LayerSignature &expected = signatures[layerIndex];
  double squaredDistance = 0, squaredNorm = 0;
  for (size_t index = 0; index < expected.normWeights.size(); ++index) {
    squaredDistance += std::pow(signature.normWeights[index] - expected.normWeights[index], 2);
    squaredNorm += std::pow(expected.normWeights[index], 2);
  }
  require(squaredDistance <= std::pow(kSignatureTolerance, 2) * squaredNorm,
          "READKV_PROFILE was fitted for another model, ", modelName, ": the weights of layer ",
          layerIndex, " differ");
  require(signature.rope == expected.rope, "READKV_PROFILE was fitted for RoPE frequency base ",
          expected.rope[0], " and scale ", expected.rope[1], ", got ", signature.rope[0], " and ",
          signature.rope[1]);
}

const readkv_plan *Runtime::getStoragePlan(Geometry geometry) {
  return getPlan(geometry, /*queryHeads=*/0, /*hasMask=*/false);
}

const readkv_plan *Runtime::getAttentionPlan(Geometry geometry, int32_t queryHeads, bool hasMask) {
  return getPlan(geometry, queryHeads, hasMask);
}

const readkv_plan *Runtime::getPlan(Geometry geometry, int32_t queryHeads, bool hasMask) {
  const std::scoped_lock lock(planMutex);
  readkv_plan *&plan = plans[{geometry, queryHeads, hasMask}];
  if (plan)
    return plan;
  readkv_plan_options options;
  readkv_plan_options_init(&options, sizeof options);
  options.q_heads = queryHeads;
  options.kv_heads = geometry.kvHeads;
  options.key_dim = geometry.keyDim;
  options.value_dim = geometry.valueDim;
  options.code = READKV_CODE_UNIFORM;
  options.compact = compact;
  if (queryHeads) {
    options.kernels = READKV_KERNEL_ATTEND;
    options.reader = READKV_READER_TOLERANCE;
    options.mask = hasMask;
  } else {
    options.kernels = READKV_KERNEL_APPEND | READKV_KERNEL_DEQUANTIZE;
    options.slots = 1;
  }
  checkStatus(readkv_plan_create(device, &options, &plan));
  require(readkv_plan_page_tokens(plan) == kPageTokens, "expected pages of ", kPageTokens,
          " tokens, got ", readkv_plan_page_tokens(plan));
  return plan;
}

readkv_execution Workspace::reserve(const readkv_plan *plan, uint32_t kernel, int64_t batchSize,
                                    int64_t tokenCount, int64_t tableWidth) {
  size_t byteCount = 0;
  checkStatus(readkv_plan_workspace_size(plan, kernel, batchSize, tokenCount, tableWidth, nullptr,
                                         &byteCount));
  blocks.resize(std::max(blocks.size(), byteCount / sizeof(Block) + 1));
  return {blocks.data(), blocks.size() * sizeof(Block), nullptr};
}

} // namespace readkv::llamacpp
