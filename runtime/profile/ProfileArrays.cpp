#include "profile/ProfileArrays.h"

#include "profile/Rotation.h"
#include "support/Error.h"

namespace readkv {

void checkProfileSizes(int64_t kvHeads, int64_t keyDim, int64_t valueDim) {
  // Larger than in any model, and small enough that no array size overflows.
  constexpr int32_t kMaxHeads = 1 << 16;
  constexpr int32_t kMaxDim = 1 << 12;
  requireRange("kv_heads", kvHeads, 1, kMaxHeads);
  requireRange("key_dim", keyDim, 1, kMaxDim);
  requireRange("value_dim", valueDim, 1, kMaxDim);
}

ProfileArrays::ProfileArrays(int32_t kvHeads, int32_t keyDim, int32_t valueDim)
    : kvHeads(kvHeads), keyDim(keyDim), valueDim(valueDim) {
  checkProfileSizes(kvHeads, keyDim, valueDim);
  keyMean.resize(int64_t{kvHeads} * keyDim);
  keyBasis.resize(keyMean.size() * keyDim);
  valueMean.resize(int64_t{kvHeads} * valueDim);
  valueBasis.resize(valueMean.size() * valueDim);
}

ProfileArrays ProfileArrays::createRotation(int32_t kvHeads, int32_t keyDim, int32_t valueDim,
                                            uint64_t seed) {
  ProfileArrays arrays(kvHeads, keyDim, valueDim);
  computeRotation(kvHeads, keyDim, valueDim, seed, arrays.keyBasis.data(),
                  arrays.valueBasis.data());
  return arrays;
}

readkv_profile_options ProfileArrays::getOptions() const {
  return {.size = sizeof(readkv_profile_options),
          .kv_heads = kvHeads,
          .key_dim = keyDim,
          .value_dim = valueDim,
          .token_scales = tokenScales,
          .key_mean = keyMean.data(),
          .key_basis = keyBasis.data(),
          .value_mean = valueMean.data(),
          .value_basis = valueBasis.data(),
          .fitted_bits = fittedBits};
}

} // namespace readkv
