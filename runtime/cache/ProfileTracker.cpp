#include "cache/ProfileTracker.h"

#include "support/Error.h"
#include "support/Math.h"

#include <algorithm>

namespace readkv {
namespace {

/// Samples the tokens of `originals` and of `input` in proportion to their counts.
TokenList sampleFiniteTokens(const TokenList &originals, const AppendInput &input, int64_t limit) {
  const int64_t totalCount = originals.getCount() + input.countTokens();
  const auto selectIndices = [&](int64_t count) {
    return selectSampleIndices(count, ceilDiv(limit * count, totalCount));
  };
  TokenList samples = originals.selectTokens(selectIndices(originals.getCount()));
  const TokenList newSamples = input.gatherTokens(selectIndices(input.countTokens()));
  samples.appendTokens(newSamples, 0, newSamples.getCount());
  return samples.selectFiniteTokens();
}

} // namespace

ProfileTracker::Update ProfileTracker::inspect(const AppendInput &input,
                                               const DeviceResources &resources) const {
  Update update{*this, nullptr};
  ProfileTracker &next = update.tracker;
  next.appendedTokens += std::ranges::max(input.counts);
  if (!isWarmingUp()) {
    next.validateRange(input);
    return update;
  }
  if (next.isWarmingUp()) {
    next.originals.push_back(std::make_shared<HostTokens>(input.copyToHost()));
    if (next.appendedTokens < nextInspection)
      return update;
    next.nextInspection = std::min(2 * next.appendedTokens, kWarmupTokens);
  } else {
    next.originals.clear();
    next.nextInspection = next.appendedTokens + kInspectionInterval;
  }

  const TokenList earlierTokens =
      originals.empty() ? TokenList(input.geometry) : HostTokens::concatenate(originals).tokens;
  const ProfileFit fit = fitAutoProfile(
      input.geometry,
      [&](int64_t limit) { return sampleFiniteTokens(earlierTokens, input, limit); },
      kWarmupTokens);
  update.isDefaultProfile = !fit.arrays;
  update.profile = fit.arrays ? resources.createProfile(*fit.arrays)
                              : resources.getDefaultProfile(input.geometry);
  next.transform = std::make_shared<CoordinateTransform>(*update.profile);
  next.referenceNorms = next.transform->computeMedianNorms(fit.samples);
  return update;
}

void ProfileTracker::validateRange(const AppendInput &input) {
  // The factor by which token scales, and with them the errors, may grow after the fit.
  constexpr double kMaxNormGrowth = 3;
  // Fewer tokens cannot distinguish a shifted distribution from outliers, which token scales
  // handle.
  constexpr int64_t kMinOutlierCount = 8;

  TokenList samples =
      sampleFiniteTokens(TokenList(input.geometry), input, kConcentrationSampleCount);
  if (outliers && samples.getCount() < kMinOutlierCount)
    samples.appendTokens(*outliers, 0, outliers->getCount());
  const std::vector<double> norms = transform->computeMedianNorms(samples);
  for (const Side side : kSides) {
    for (int64_t head = 0; head < samples.kvHeads; ++head) {
      const int64_t index = side * samples.kvHeads + head;
      if (norms[index] <= kMaxNormGrowth * referenceNorms[index])
        continue;
      if (samples.getCount() < kMinOutlierCount) {
        outliers = std::make_shared<TokenList>(std::move(samples));
        nextInspection = appendedTokens;
        return;
      }
      require(!transform->isConcentrated(samples, side, head),
              "{}: the tokens of KV head {} are far outside the range of the profile that the "
              "cache fitted to its first tokens, so attention would be inaccurate. Nothing was "
              "appended. Create the cache with a profile from readkv.Profile.fit, fitted to keys, "
              "values and queries from all positions.",
              side == kKeySide ? "k" : "v", head);
    }
  }
  outliers = nullptr;
  nextInspection = appendedTokens + kInspectionInterval;
}

ProfileTracker ProfileTracker::extract(std::span<const TokenRange> ranges) const {
  if (std::ranges::all_of(ranges,
                          [](const TokenRange &range) { return range.first == range.stop; }))
    return {};
  ProfileTracker next = *this;
  if (!originals.empty())
    next.originals = {
        std::make_shared<HostTokens>(HostTokens::concatenate(originals).extract(ranges))};
  return next;
}

} // namespace readkv
