#include "Support/BudgetGroup.h"
#include "Support/Maps.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/WeightHistogram.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDBINNEDALLOCATION
#include "readkv/Transforms/Passes.h.inc"

static constexpr int kBins = HistogramOp::kBins;

/// The log-weight of a histogram's first bin.
static Val getBaseLogWeight(Val maxLogWeight) {
  return (maxLogWeight + HistogramOp::kAlignment) & -HistogramOp::kAlignment;
}

/// The minimum log-weight that is read, given the maximum.
static Val getMinLogWeight(Val highestLogWeight) {
  return max(highestLogWeight - (HistogramOp::kRange - 1), 1);
}

/// `binsPerOctave * (127 + log2(weight))` with an error of at most 0.05 bins, or 0 for a zero
/// weight.
static Val computeLogWeight(Val weight, int binsPerOctave) {
  Builder &b = weight.getBuilder();
  constexpr double kMaxExponent = 255;
  if (b.capabilities.hasFastLog2)
    return min(maxNumber(fma(log2(weight), binsPerOctave, 127.0 * binsPerOctave),
                         b.materialize(0, weight.getType())),
               kMaxExponent * binsPerOctave)
        .to(b.getI32Type());
  constexpr double kMantissaStep = 0x1p-23;
  Val bits = weight.bitcast(b.getI32Type());
  Val fraction = (bits & 0x7fffff).to(b.getF32Type()) * kMantissaStep;
  Val correction = fraction * (1.0 - fraction) * fma(fraction, -0.1563, 0.4227);
  Val logWeight =
      (fma(bits.to(b.getF32Type()), kMantissaStep, correction) * binsPerOctave).to(b.getI32Type());
  return select(weight >= std::numeric_limits<float>::min(), logWeight, 0);
}

namespace {

/// The log-weights of a split's tokens.
class TokenLogWeights {
public:
  /// Builds the job that finds the maximum log-weight.
  TokenLogWeights(Builder &b, Value weightTensor, bool roots)
      : weights(Tile::get(b, weightTensor).widen()),
        logWeights(Tile::create(b, weights.getType().clone(b.getI16Type())).widen()),
        maxLogWeight(Tile::create(b, RankedTensorType::get({1, 1}, b.getI32Type()))), b(b),
        tokens(weights.getColumns()), binsPerOctave(HistogramOp::kBinsPerOctave * (roots ? 2 : 1)) {
    b.createSubgroupFor(1, [&](Val) {
      Vals largest = tokens.foldUnrolled(
          tokens.splat(b.f32(0)), [&](const Extent &live, Val chunk, Vals partialMax) {
            return Vals{maxNumber(partialMax[0], loadWeights(live, chunk))};
          });
      maxLogWeight.store(computeLogWeight(reduceMax(largest[0]), binsPerOctave), 0, 0);
    });
  }

  /// Fills `logWeights`, and increments the counter that `getIndices` returns for each log-weight.
  void countLogWeights(Val counters, function_ref<Val(Val)> getIndices) {
    Val highestLogWeight =
        maxLogWeight.load(0, 0); // An approximate logarithm need not be monotonic.
    tokens.distributeChunks([&](Val chunk) {
      Val logWeight =
          min(computeLogWeight(loadWeights(tokens, chunk), binsPerOctave), highestLogWeight);
      logWeights.store(logWeight.to(b.getI16Type()), 0, chunk);
      b.create<AtomicIncrementOp>(counters, getIndices(logWeight));
    });
  }

  Tile weights, logWeights, maxLogWeight;

private:
  Val loadWeights(const Extent &live, Val chunk) const {
    return live.selectLive(chunk, weights.load(0, chunk), 0.0);
  }

  Builder &b;
  Extent tokens;
  int binsPerOctave;
};

} // namespace

static void expandHistogram(Builder &b, HistogramOp op) {
  TokenLogWeights tokens(b, op.getWeights(), op.getRoots());
  Tile counts = Tile::create(b, op.getCounts().getType()).widen();
  Extent bins = counts.getColumns();
  // The counters need scratch memory, and a result may be in the workspace. After the last bin,
  // each lane has a counter for the tokens that are not counted.
  Val counters = b.createBuffer(kBins + b.getWideVectorSize(), b.getI32Type());
  bins.distributeChunks([&](Val chunk) { b.store(bins.splat(b.i32(0)), counters, chunk); });
  Val highestLogWeight = getBaseLogWeight(tokens.maxLogWeight.load(0, 0));
  tokens.countLogWeights(counters, [&](Val logWeight) {
    Val bin = highestLogWeight - logWeight;
    return select(isInRange(bin, min(highestLogWeight, kBins)), bin,
                  b.iota(logWeight.getWidth()) + kBins);
  });
  bins.distributeChunks([&](Val chunk) {
    counts.store(b.loadVector(counters, chunk, bins.width).to(b.getI16Type()), 0, chunk);
  });
  replaceOp(op,
            {tokens.logWeights.getTensor(), tokens.maxLogWeight.getTensor(), counts.getTensor()});
}

namespace {

/// A refinement's rank is its distance, in bins, below `baseLogWeight`, the log-weight of the
/// merged histogram's first bin.
class ThresholdSearch {
public:
  ThresholdSearch(Builder &b, ThresholdOp op)
      : b(b), op(op), maxLogWeights(Tile::get(b, op.getMaxLogWeights())),
        counts(Tile::get(b, op.getCounts())), budgetGroup(b, op, op.getPooled()),
        splits(Extent::forSplits(b)), histogram(b, getRankOffsets(op.getCode(), op.getFrom())) {}

  Tile computeThresholds() {
    Tile thresholds = Tile::create(b, op.getType());
    Val highestLogWeight = reduceMax(
        budgetGroup.foldAll(b.splat(b.i32(0), b.getLaneCount()), [&](Val member, Vals earlier) {
          return splits.foldChunks(earlier, [&](Val chunk, Vals partialMax) {
            return Vals{max(partialMax[0],
                            loadMaxLogWeight(member, min(chunk + b.getLaneIds(), splits.end - 1)))};
          });
        })[0]);
    baseLogWeight = getBaseLogWeight(highestLogWeight);
    minLogWeight = getMinLogWeight(highestLogWeight);
    addHistograms();
    histogram.accumulate(baseLogWeight - minLogWeight);
    b.createSubgroupFor(1, [&](Val) {
      Val budget = max(b(op.getBudget()), 0) / op.getCode().getRefinementBits();
      Val rank = histogram.findLastAffordableRank(budget);
      distributeTies(thresholds, rank, budget - histogram.countRefinementsBefore(rank));
    });
    return thresholds;
  }

private:
  Val loadMaxLogWeight(Val member, Val split) {
    return b.load(budgetGroup.getMemberTile(maxLogWeights, member).buffer,
                  maxLogWeights.getOffset(split, 0, 0));
  }

  /// The number of a split's tokens that lie `bin` bins below `baseLogWeight`.
  Val loadCount(Val member, Val split, Val bin, Val isNeeded) {
    Val splitBin = bin - (baseLogWeight - getBaseLogWeight(loadMaxLogWeight(member, split)));
    Val count = b.load(budgetGroup.getMemberTile(counts, member).buffer,
                       counts.getOffset(split, 0, clamp(splitBin, 0, kBins - 1)));
    return select(isNeeded & (splitBin >= 0), count.to(b.getI32Type()), 0);
  }

  /// A job accumulates several vectors of bins over the splits, so that a GPU has many loads in
  /// flight.
  void addHistograms() {
    Extent bins = Extent::get(b, kBins).widen();
    int64_t chunks = kBins / bins.width, subgroups = b.schedule.getSubgroups();
    int64_t perJob =
        b.capabilities.batchesLoads ? std::min<int64_t>(llvm::divideCeil(chunks, subgroups), 4) : 1;
    b.createSubgroupFor(llvm::divideCeil(chunks, perJob), [&](Val job) {
      auto getChunk = [&](int64_t k) { return (job * perJob + k) * bins.width; };
      Vals sums =
          budgetGroup.foldAll(Vals(perJob, bins.splat(b.i32(0))), [&](Val member, Vals earlier) {
            return foldSplits(b, /*batch=*/8, earlier, [&](Val split, Val isLive, Vals totals) {
              Val skipped =
                  select(isLive, baseLogWeight - getBaseLogWeight(loadMaxLogWeight(member, split)),
                         2 * kBins);
              for (auto [k, total] : llvm::enumerate(totals)) {
                Val splitBin = select(getChunk(k) < kBins, getChunk(k), -1) - skipped;
                Val found = b.loadVector(budgetGroup.getMemberTile(counts, member).buffer,
                                         counts.getOffset(split, 0, max(splitBin, 0)), bins.width);
                total = total + select(splitBin >= 0, found, 0).to(b.getI32Type());
              }
              return totals;
            });
          });
      for (auto [k, sum] : llvm::enumerate(sums))
        b.createIf(getChunk(k) < kBins, [&] {
          b.store(sum, histogram.counters, histogram.getIndex(bins.getIndices(getChunk(k))));
        });
    });
  }

  /// The number of refinements of exactly `rank` in each split of a chunk.
  Val countTies(Val member, Val chunk, Val rank) {
    Val split = min(chunk + b.getLaneIds(), splits.end - 1), ties = b.i32(0);
    for (int rankOffset : histogram.rankOffsets)
      ties = ties +
             loadCount(member, split, rank - rankOffset,
                       splits.getMask(chunk) & (rank - rankOffset <= baseLogWeight - minLogWeight));
    return ties;
  }

  /// Takes `remaining` of those refinements, in the order of work items and then of tokens.
  void distributeTies(const Tile &thresholds, Val rank, Val remaining) {
    Vals rest = budgetGroup.foldEarlier(remaining, [&](Val member, Vals before) {
      return splits.foldChunks(before, [&](Val chunk, Vals left) {
        return Vals{left[0] - reduceSum(countTies(member, chunk, rank))};
      });
    });
    splits.foldChunks(rest, [&](Val chunk, Vals left) {
      Val live = splits.getMask(chunk), split = chunk + b.getLaneIds(),
          ties = countTies(budgetGroup.currentMember, chunk, rank);
      Val taken = clamp(left[0] - (b.make<ScanOp>(ties) - ties), 0, ties);
      // A split that takes all its ties gets a lower threshold, so at most one split has to count
      // ties.
      Val takesAll = isEqual(taken, ties);
      auto set = [&](int field, Val value) {
        b.storeIf(live, value, thresholds.buffer, thresholds.getOffset(split, 0, field));
      };
      set(ThresholdOp::kMinLogWeight, minLogWeight);
      set(ThresholdOp::kThreshold, baseLogWeight - rank - takesAll.to(b.getI32Type()));
      set(ThresholdOp::kTieCount, select(takesAll, 0, taken));
      return Vals{left[0] - reduceSum(ties)};
    });
  }

  Builder &b;
  ThresholdOp op;
  Tile maxLogWeights, counts;
  BudgetGroup budgetGroup;
  Extent splits;
  WeightHistogram histogram;
  Val baseLogWeight, minLogWeight;
};

} // namespace

static void expandThreshold(Builder &b, ThresholdOp op) {
  replaceOp(op, ThresholdSearch(b, op).computeThresholds().getTensor());
}

/// Converts log-weights to depths. `thresholds` holds the three fields of a `readkv.threshold`
/// result.
static Tile assignDepths(Builder &b, const Tile &logWeights, Val thresholds, CodeAttr code,
                         int from) {
  Tile depths = Tile::create(b, logWeights.getType().clone(b.getI8Type())).widen();
  Extent tokens = depths.getColumns();
  // A CPU vector holds twice as many 16-bit counters. Independent lanes would only convert them.
  Type i32 = b.getI32Type(), counter = b.capabilities.hasIndependentLanes ? i32 : b.getI16Type();
  Val minLogWeight = b.load(thresholds, +ThresholdOp::kMinLogWeight),
      threshold = b.load(thresholds, +ThresholdOp::kThreshold);
  Val ties = b.load(thresholds, +ThresholdOp::kTieCount);

  // The number of each token's refinements that pass `test`, given the log-weight's margin over the
  // threshold.
  auto countRefinements = [&](Val chunk, int64_t width, Operand increment,
                              function_ref<Val(Val, int)> test) {
    Val count = b.materialize(0, counter),
        logWeight = b.loadVector(logWeights.buffer, chunk, width).to(counter);
    Val margin = select(logWeight >= minLogWeight.to(counter),
                        logWeight - threshold.to(counter) + increment, -1);
    for (int offset : getRankOffsets(code, from))
      count = count + test(margin, offset).to(counter);
    return count;
  };
  auto countTies = [&](Val chunk, int64_t width) {
    return countRefinements(chunk, width, 0,
                            [](Val margin, int offset) { return isEqual(margin, offset); })
        .to(i32);
  };

  Val tiesEnd = b.createBuffer(
      1, i32); // Tokens before this index take the refinements that equal the threshold.
  b.createSubgroupFor(1, [&](Val) {
    enum { kToken, kTiesLeft, kIsSkipping };
    auto hasTiesLeft = [&](Vals state) {
      return (state[kTiesLeft] > 0) & (state[kToken] < tokens.end);
    };
    // First skip whole wide vectors, which need no scan.
    Vals skipped = b.createWhile(
        {tokens.getFirstChunk(), ties, b.materialize(1, b.getI1Type())},
        [&](Vals state) { return state[kIsSkipping] & hasTiesLeft(state); },
        [&](Vals state) {
          Val left = state[kTiesLeft] - reduceSum(countTies(state[kToken], tokens.width)),
              fits = left >= 0;
          return Vals{state[kToken] + select(fits, b.i32(tokens.width), 0),
                      select(fits, left, state[kTiesLeft]), fits};
        });
    Vals found = b.createWhile(ArrayRef(skipped).drop_back(), hasTiesLeft, [&](Vals state) {
      Val tied = countTies(state[kToken], b.getLaneCount());
      Val acceptedCount = reduceSum((b.make<ScanOp>(tied) <= state[kTiesLeft]).to(i32));
      return Vals{state[kToken] + acceptedCount, state[kTiesLeft] - reduceSum(tied)};
    });
    b.store(found[kToken], tiesEnd, 0);
  });
  Val end = b.load(tiesEnd, 0);
  tokens.distributeChunks([&](Val chunk) {
    Val takesTies = (tokens.getIndices(chunk) < end).to(counter);
    Val refinements = countRefinements(chunk, tokens.width, takesTies,
                                       [](Val margin, int offset) { return margin > offset; });
    depths.store((refinements * code.getRefinementBits() + from).to(b.getI8Type()), 0, chunk);
  });
  return depths;
}

static void expandAssignDepths(Builder &b, AssignDepthsOp op) {
  Tile logWeights = Tile::get(b, op.getLogWeights()), thresholds = Tile::get(b, op.getThreshold());
  replaceOp(op,
            assignDepths(b, logWeights, thresholds.buffer, op.getCode(), op.getFrom()).getTensor());
}

/// The three steps within one split, independently of the other splits.
static void expandSplitAllocate(Builder &b, AllocateOp op) {
  if (!op->getParentOfType<SplitsOp>())
    return;
  TokenLogWeights tokens(b, op.getWeights(), op.getRoots());
  WeightHistogram histogram(b, getRankOffsets(op.getCode(), op.getFrom()));
  Val maxLogWeight = max(tokens.maxLogWeight.load(0, 0), 1),
      minLogWeight = getMinLogWeight(maxLogWeight);
  tokens.countLogWeights(histogram.counters, [&](Val logWeight) {
    Val bin = maxLogWeight - logWeight;
    return select(isInRange(bin, maxLogWeight - minLogWeight + 1), histogram.getIndex(bin),
                  histogram.getDiscardIndices(logWeight.getWidth()));
  });
  histogram.accumulate(maxLogWeight - minLogWeight);
  Val thresholds = b.createBuffer(ThresholdOp::kFieldCount, b.getI32Type());
  b.createSubgroupFor(1, [&](Val) {
    Val budget = max(b(op.getBudget()), 0) / op.getCode().getRefinementBits();
    Val rank = histogram.findLastAffordableRank(budget);
    b.store(minLogWeight, thresholds, +ThresholdOp::kMinLogWeight);
    b.store(maxLogWeight - rank, thresholds, +ThresholdOp::kThreshold);
    b.store(budget - histogram.countRefinementsBefore(rank), thresholds, +ThresholdOp::kTieCount);
  });
  replaceOp(op,
            assignDepths(b, tokens.logWeights, thresholds, op.getCode(), op.getFrom()).getTensor());
}

namespace {
struct ExpandBinnedAllocation : impl::ExpandBinnedAllocationBase<ExpandBinnedAllocation> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandSplitAllocate);
    rewriteEach(getOperation(), expandHistogram);
    rewriteEach(getOperation(), expandThreshold);
    rewriteEach(getOperation(), expandAssignDepths);
  }
};
} // namespace
} // namespace mlir::readkv
