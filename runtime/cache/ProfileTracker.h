// Decides when a cache without a profile fits one, and when it validates appended tokens.
#pragma once

#include "cache/AutoProfile.h"
#include "cache/DeviceResources.h"

namespace readkv {

/// Stored codes are never quantized a second time, so the profile can change only during the
/// warm-up, in which the tracker keeps the original tokens. Copies are cheap.
struct ProfileTracker {
  /// The profile is final once this many tokens were appended.
  static constexpr int64_t kWarmupTokens = 128;
  /// The tokens between two validations against a final profile. Each waits for a GPU.
  static constexpr int64_t kInspectionInterval = 64;

  struct Update;

  bool isWarmingUp() const { return appendedTokens < kWarmupTokens; }
  /// If not, the caller only adds `maxCount` to `appendedTokens`.
  bool needsInspection(int64_t maxCount) const {
    return maxCount > 0 && (isWarmingUp() || appendedTokens + maxCount >= nextInspection);
  }

  /// Rejects tokens that are far outside the range of a final profile.
  Update inspect(const AppendInput &input, const DeviceResources &resources) const;

  /// The state after PageMap::extract. A cache that becomes empty starts a new warm-up.
  ProfileTracker extract(std::span<const TokenRange> ranges) const;

  /// Since the cache was last empty. Each call counts with its largest count.
  int64_t appendedTokens = 0;
  /// The value of `appendedTokens` from which an append is inspected.
  int64_t nextInspection = 1;
  /// During the warm-up, the tokens that the cache holds.
  std::vector<std::shared_ptr<const HostTokens>> originals;
  /// Of the current profile. Null before the first fit.
  std::shared_ptr<const CoordinateTransform> transform;
  /// The result of computeMedianNorms at the fit.
  std::vector<double> referenceNorms;
  /// The latest samples, if they were out of range but too few to reject.
  std::shared_ptr<const TokenList> outliers;

private:
  void validateRange(const AppendInput &input);
};

struct ProfileTracker::Update {
  ProfileTracker tracker;
  /// The profile for all the cache's tokens, or null to keep the current one.
  SharedProfile profile;
  bool isDefaultProfile = false;
};

} // namespace readkv
