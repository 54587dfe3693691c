// One layer's profile in host memory.
#pragma once

#include "readkv/readkv.h"

#include <vector>

namespace readkv {

/// A readkv_profile_options that owns its arrays.
struct ProfileArrays {
  /// Means and bases of zeros, with token scales.
  ProfileArrays(int32_t kvHeads, int32_t keyDim, int32_t valueDim);

  /// See readkv_profile_create_rotation.
  static ProfileArrays createRotation(int32_t kvHeads, int32_t keyDim, int32_t valueDim,
                                      uint64_t seed);

  /// The result points into this object.
  readkv_profile_options getOptions() const;

  int32_t kvHeads;
  int32_t keyDim;
  int32_t valueDim;
  bool tokenScales = true;
  readkv_bit_pair fittedBits{};
  std::vector<float> keyMean, keyBasis, valueMean, valueBasis;
};

/// Rejects sizes for which no profile can be created.
void checkProfileSizes(int64_t kvHeads, int64_t keyDim, int64_t valueDim);

} // namespace readkv
