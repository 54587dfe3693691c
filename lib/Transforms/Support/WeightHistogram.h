#ifndef READKV_TRANSFORMS_SUPPORT_WEIGHTHISTOGRAM_H
#define READKV_TRANSFORMS_SUPPORT_WEIGHTHISTOGRAM_H

#include "Support/Tiles.h"

namespace mlir::readkv {

/// For each refinement from depth `from`, the number of bins that it ranks below its token's
/// log-weight.
SmallVector<int> getRankOffsets(CodeAttr code, int from);

/// A histogram of tokens by their distance, in bins, below the maximum log-weight. A refinement's
/// rank is its own distance, so the prefix sums of the counts give the cost of every threshold.
///
/// Each lane holds a range of consecutive bins, so the prefix sums take one addition per vector.
class WeightHistogram {
public:
  static constexpr int kBinCount = 2048;

  /// Builds the jobs that clear the counters.
  WeightHistogram(Builder &b, SmallVector<int> rankOffsets);

  /// The index of a bin in `counters`.
  Val getIndex(Val bin) const;
  /// An unused counter for each lane of a vector of `width`, for the tokens that are not counted.
  Val getDiscardIndices(int64_t width) const;

  /// Builds the job that converts the counts to prefix sums. Bins after `lastBin` are ignored.
  void accumulate(Val lastBin);
  Val countRefinementsBefore(Val rank) const;
  /// The last rank before which there are at most `budget` refinements.
  Val findLastAffordableRank(Val budget) const;

  Val counters;
  const SmallVector<int> rankOffsets;

private:
  Builder &b;
  int binsPerLane, stride;
  Val laneStarts, lastBin;
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_WEIGHTHISTOGRAM_H
