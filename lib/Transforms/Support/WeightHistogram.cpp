#include "Support/WeightHistogram.h"

namespace mlir::readkv {

SmallVector<int> getRankOffsets(CodeAttr code, int from) {
  const CodeTables &tables = code.getTables();
  SmallVector<int> offsets;
  for (int depth = from; depth < code.getBits(); depth += code.getRefinementBits())
    offsets.push_back(static_cast<int>(std::lround(
        HistogramOp::kBinsPerOctave * std::log2(tables.getGain(from) / tables.getGain(depth)))));
  return offsets;
}

// The odd stride keeps adjacent bins in different shared memory banks.
WeightHistogram::WeightHistogram(Builder &b, SmallVector<int> rankOffsets)
    : rankOffsets(std::move(rankOffsets)), b(b), binsPerLane(kBinCount / b.getLaneCount()),
      stride(b.getLaneCount() + b.capabilities.hasBankedScratch) {
  Extent allCounters = Extent::get(b, llvm::alignTo(binsPerLane * stride, b.getWideVectorSize()) +
                                          b.getWideVectorSize())
                           .widen();
  counters = b.createBuffer(allCounters.capacity, b.getI32Type());
  allCounters.distributeChunks(
      [&](Val chunk) { b.store(allCounters.splat(b.i32(0)), counters, chunk); });
}

Val WeightHistogram::getIndex(Val bin) const {
  return bin % binsPerLane * stride + bin / binsPerLane;
}

Val WeightHistogram::getDiscardIndices(int64_t width) const {
  return b.iota(width) + binsPerLane * stride;
}

void WeightHistogram::accumulate(Val last) {
  constexpr int kUnroll = 16;
  lastBin = last;
  laneStarts = b.createBuffer(b.getLaneCount(), b.getI32Type());
  b.createSubgroupFor(1, [&](Val) {
    Val totals =
        b.createFor(0, binsPerLane * stride, kUnroll * stride, b.splat(b.i32(0), b.getLaneCount()),
                    [&](Val first, Vals sums) {
                      auto counts = llvm::map_to_vector(llvm::seq(kUnroll), [&](int row) {
                        return b.loadVector(counters, first + row * stride, b.getLaneCount());
                      });
                      for (auto [row, count] : llvm::enumerate(counts)) {
                        sums[0] = sums[0] + count;
                        b.store(sums[0], counters, first + row * stride);
                      }
                      return sums;
                    })[0];
    b.store(b.make<ScanOp>(totals) - totals, laneStarts, 0);
  });
}

Val WeightHistogram::countRefinementsBefore(Val rank) const {
  Val total = b.i32(0);
  for (int offset : rankOffsets) {
    Val bin = clamp(rank - 1 - offset, 0, lastBin);
    Val tokens = b.load(counters, getIndex(bin));
    total = total + select(rank > offset, tokens + b.load(laneStarts, bin / binsPerLane), 0);
  }
  return total;
}

/// A binary search, or with independent lanes, an n-ary search in which each lane tests one rank.
Val WeightHistogram::findLastAffordableRank(Val budget) const {
  bool searchesByLane = b.capabilities.hasIndependentLanes;
  int radix = searchesByLane ? b.getLaneCount() : 2;
  unsigned firstStep =
      llvm::bit_floor<unsigned>(HistogramOp::kBins + rankOffsets.back()) * 2 / radix;
  return b.createWhile(
      {b.i32(0), b.i32(firstStep)}, [&](Vals state) { return state[1] > 0; },
      [&](Vals state) {
        Val rank = state[0], step = state[1],
            candidates = searchesByLane ? b.getLaneIds() + 1 : b.i32(1);
        Val fits = (countRefinementsBefore(rank + candidates * step) <= budget).to(b.getI32Type());
        return Vals{rank + (searchesByLane ? reduceSum(fits) : fits) * step,
                    select(step > 1, ceilDiv(step, radix), 0)};
      })[0];
}

} // namespace mlir::readkv
