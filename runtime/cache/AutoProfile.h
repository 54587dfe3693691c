// The statistics from which a cache without a profile fits one, and validates later tokens.
#pragma once

#include "cache/HostTokens.h"
#include "plan/Profile.h"

namespace readkv {

/// Returns a sample of at most about `limit` finite tokens.
using TokenSampler = std::function<TokenList(int64_t limit)>;

/// The size of the sample from which concentration is estimated.
constexpr int64_t kConcentrationSampleCount = 32;

struct ProfileFit {
  /// nullopt if the default rotation suffices.
  std::optional<ProfileArrays> arrays;
  /// Tokens from which to compute the reference norms.
  TokenList samples;
};

/// Keeps the default rotation, unless a head's keys are concentrated in few directions or its
/// values share an offset. Identical values count as an offset from `minConstantCount` tokens.
ProfileFit fitAutoProfile(const readkv_plan_options &geometry, const TokenSampler &sampleTokens,
                          int64_t minConstantCount);

/// Computes the coordinates B^-1 (x - m) of an automatic profile on the host, up to a rotation.
class CoordinateTransform {
public:
  explicit CoordinateTransform(const Profile &profile);

  /// [2, kv_heads]: the median norm of the keys' and the values' coordinates; 0 for no tokens.
  std::vector<double> computeMedianNorms(const TokenList &tokens) const;
  /// Whether one head's coordinates share an offset or lie in few directions.
  bool isConcentrated(const TokenList &tokens, Side side, int64_t head) const;

private:
  /// An Eigen matrix, which this header does not include.
  struct Coordinates;
  Coordinates computeCoordinates(const TokenList &tokens, Side side, int64_t head) const;

  std::array<std::vector<float>, 2> means;
  /// Empty if all key means are zero, in which case every basis is a rotation.
  std::vector<float> keyEncoders;
};

} // namespace readkv
