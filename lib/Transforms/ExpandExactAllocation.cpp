#include "Support/BudgetGroup.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDEXACTALLOCATION
#include "readkv/Transforms/Passes.h.inc"

/// Greedy selection equals taking all gains above a threshold, and then enough gains equal to it.
/// Positive floats are ordered like their bit patterns, so a search on those finds the threshold
/// exactly.
template <typename Op>
static void expandExactAllocation(Builder &b, Op op, const Extent &items) {
  Tile weights = Tile::get(b, op.getWeights()), depths = Tile::create(b, op.getType());
  CodeAttr code = op.getCode();
  int refinementBits = code.getRefinementBits();
  Type i32 = b.getI32Type();
  Val zeros = b.splat(b.i32(0), b.getLaneCount());

  // The number of each item's gains that pass `test`.
  auto countGains = [&](const Tile &tile, Val chunk, function_ref<Val(Val)> test) {
    Val weight =
        select(items.getMask(chunk), b.loadVector(tile.buffer, chunk, b.getLaneCount()), 0.0);
    Val count = zeros;
    for (int depth = op.getFrom(); depth < code.getBits(); depth += refinementBits) {
      double gain = code.getTables().getGain(depth);
      Val passes = test(weight * (op.getRoots() ? std::sqrt(gain) : gain));
      if (code.getCompact())
        passes =
            passes & (items.getIndices(chunk) < code.countItemsDeeperThan(depth, items.capacity));
      count = count + passes.to(i32);
    }
    return count;
  };

  BudgetGroup budgetGroup(b, op, op.getPooled());
  auto addGains = [&](function_ref<Val(Val)> test) {
    return [&, test](Val member, const Vals &total) {
      Tile memberWeights = budgetGroup.getMemberTile(weights, member);
      return items.foldChunks(total, [&](Val chunk, Vals sum) {
        return Vals{sum[0] + countGains(memberWeights, chunk, test)};
      });
    };
  };

  b.createSubgroupFor(1, [&](Val) {
    Val budget = max(b(op.getBudget()), 0) / refinementBits;
    // `kSpent` counts the gains above `kHigh`, and never exceeds the budget.
    enum { kLow, kHigh, kSpent, kGuess, kStride, kGuessesLeft };
    // An octave of roots changes each item by about one bit, which estimates the error of a guess.
    // The stride doubles while the guesses stay on one side, and has the sign of that side.
    constexpr int kGuesses = 12, kHalfBits = 0x3f000000;
    Val count = budgetGroup.foldAll(
        b.i32(0), [&](Val, Vals sum) { return Vals{sum[0] + max(items.end - items.begin, 1)}; })[0];
    Val unit = (op.getRoots() ? 1.0 : 2.0) * refinementBits * kOctave / count.to(b.getF32Type());
    Vals found = b.createWhile(
        {b.i32(0), b.i32(kInfinityBits), b.i32(0), b.i32(kHalfBits), b.f32(0), b.i32(kGuesses)},
        [&](Vals state) { return (state[kLow] < state[kHigh]) & (state[kSpent] < budget); },
        [&](Vals state) {
          Val low = state[kLow], high = state[kHigh], guess = state[kGuess];
          Val candidate = select((state[kGuessesLeft] > 0) & (guess >= low) & (guess < high), guess,
                                 low + (high - low) / 2);
          Val threshold = candidate.bitcast(b.getF32Type());
          Val spent = reduceSum(
              budgetGroup.foldAll(zeros, addGains([&](Val gain) { return gain > threshold; }))[0]);
          Val fits = spent <= budget, sign = select(fits, b.f32(-1), 1.0);
          Val stride = sign * max(unit, 2.0 * sign * state[kStride]);
          Val step = clamp(abs((spent - budget).to(b.getF32Type())) * stride, -0x1p30, 0x1p30);
          return Vals{select(fits, low, candidate + 1),
                      select(fits, candidate, high),
                      select(fits, spent, state[kSpent]),
                      addWrapping(candidate, step.to(i32)),
                      stride,
                      state[kGuessesLeft] - 1};
        });

    Val threshold = found[kHigh].bitcast(b.getF32Type());
    auto isTie = [&](Val gain) { return isEqual(gain, threshold); };
    Val remaining = select(threshold > 0.0, budget - found[kSpent], 0) -
                    reduceSum(budgetGroup.foldEarlier(zeros, addGains(isTie))[0]);
    items.foldChunks(remaining, [&](Val chunk, Vals left) {
      Val above = countGains(weights, chunk, [&](Val gain) { return gain > threshold; });
      Val ties = countGains(weights, chunk, isTie);
      Val earlierTies = b.make<ScanOp>(ties) - ties;
      Val refinements = above + clamp(left[0] - earlierTies, 0, ties);
      b.store((refinements * refinementBits + op.getFrom()).to(b.getI8Type()), depths.buffer,
              chunk);
      return Vals{left[0] - reduceSum(ties)};
    });
  });
  replaceOp(op, depths.getTensor());
}

static void expandAllocate(Builder &b, AllocateOp op) {
  if (!op.getBinned())
    expandExactAllocation(b, op, Extent::get(b, op.getType().getDimSize(1)));
}

static void expandStacked(Builder &b, AllocateStackedOp op) {
  // Stacked tiles of one row are contiguous.
  expandExactAllocation(b, op, Extent::getRange(b(op.getBegin()), b(op.getEnd())));
}

namespace {
struct ExpandExactAllocation : impl::ExpandExactAllocationBase<ExpandExactAllocation> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandAllocate);
    rewriteEach(getOperation(), expandStacked);
  }
};
} // namespace
} // namespace mlir::readkv
