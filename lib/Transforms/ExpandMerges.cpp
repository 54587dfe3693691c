#include "Support/Preconditions.h"
#include "Support/Reductions.h"
#include "Support/Rewrite.h"
#include "Support/Tiles.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDMERGES
#include "readkv/Transforms/Passes.h.inc"

/// Reduces `term(split)` over the splits, with one split per lane.
static Val reduceSplits(Builder &b, Reduction kind, function_ref<Val(Val)> term) {
  Extent splits = Extent::forSplits(b);
  Val initial = b.splat(b.f32(getIdentity(kind)), b.getLaneCount());
  return reduceLanes(kind, splits.foldChunks(initial, [&](Val chunk, Vals total) {
    Val value = term(min(chunk + b.getLaneIds(), splits.end - 1));
    return Vals{combine(kind, total[0], select(splits.getMask(chunk), value, getIdentity(kind)))};
  })[0]);
}

static void expandMerge(Builder &b, MergeOp op) {
  Tile partials = Tile::get(b, op.getPartials()), result = Tile::create(b, op.getType()).widen();
  Reduction kind = op.getKind();
  if (result.isColumn()) {
    b.createSubgroupFor(result.getRows().end, [&](Val row) {
      auto partial = [&](Val split) {
        return b.load(partials.buffer, partials.getOffset(split, row, 0));
      };
      result.store(reduceSplits(b, kind, partial), row, 0);
    });
  } else {
    distributeChunks(result.getRows(), result.getColumns(), [&](Val row, Val chunk) {
      Val initial = result.getColumns().splat(b.f32(getIdentity(kind)));
      Vals total = foldSplits(b, /*batch=*/16, initial, [&](Val split, Val isLive, Vals sum) {
        Val part = b.loadVector(partials.buffer, partials.getOffset(split, row, chunk),
                                initial.getWidth());
        return Vals{combine(kind, sum[0], select(isLive, part, getIdentity(kind)))};
      });
      result.store(total[0], row, chunk);
    });
  }
  replaceOp(op, result.getTensor());
}

static Val loadForSplit(const Tile &stack, Val split, Val head) {
  return split.getBuilder().load(stack.buffer, stack.getOffset(split, head, 0));
}

/// The largest of the splits' `maxima`, and the sum of `getSum(split)` rescaled to it.
static std::pair<Val, Val> mergeSoftmaxStates(const Tile &maxima, Val head,
                                              function_ref<Val(Val)> getSum) {
  Builder &b = head.getBuilder();
  Val max =
      reduceSplits(b, Reduction::Max, [&](Val split) { return loadForSplit(maxima, split, head); });
  Val sum = reduceSplits(b, Reduction::Sum, [&](Val split) {
    Val factor = exp2(loadForSplit(maxima, split, head) - max);
    return factor * getSum(split);
  });
  return {max, sum};
}

static void expandMergeSoftmax(Builder &b, MergeSoftmaxOp op) {
  Tile maxima = Tile::get(b, op.getMaxima()), sumExps = Tile::get(b, op.getSumExps());
  Tile mergedMax = Tile::create(b, op.getMax().getType()),
       mergedSumExp = Tile::create(b, op.getSumExp().getType());
  b.createSubgroupFor(mergedMax.getRows().end, [&](Val head) {
    auto [max, sum] = mergeSoftmaxStates(
        maxima, head, [&](Val split) { return loadForSplit(sumExps, split, head); });
    mergedMax.store(max, head, 0);
    mergedSumExp.store(sum, head, 0);
  });
  replaceOp(op, {mergedMax.getTensor(), mergedSumExp.getTensor()});
}

static void expandMergeMeans(Builder &b, MergeMeansOp op) {
  Tile means = Tile::get(b, op.getMeans()), lses = Tile::get(b, op.getLses());
  Tile mean = Tile::create(b, op.getMean().getType()).widen(),
       lse = Tile::create(b, op.getLse().getType());
  Extent columns = mean.getColumns();
  b.createSubgroupFor(mean.getRows().end, [&](Val head) {
    auto [max, sum] = mergeSoftmaxStates(lses, head, [&](Val) { return b.f32(1); });
    lse.store(max + log2(sum), head, 0);
    Val inverse = select(isEqual(sum, 0.0), 0.0, 1.0 / sum);
    b.createFor(0, columns.end, columns.width, [&](Val chunk) {
      Val total = foldSplits(
          b, /*batch=*/16, columns.splat(b.f32(0)), [&](Val split, Val isLive, Vals partial) {
            Val weight = select(isLive, exp2(loadForSplit(lses, split, head) - max), 0.0);
            Val part =
                b.loadVector(means.buffer, means.getOffset(split, head, chunk), columns.width);
            return Vals{fma(part, weight, partial[0])};
          })[0];
      mean.store(total * inverse, head, chunk);
    });
  });
  replaceOp(op, {mean.getTensor(), lse.getTensor()});
}

namespace {
struct ExpandMerges : impl::ExpandMergesBase<ExpandMerges> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandMerge);
    rewriteEach(getOperation(), expandMergeSoftmax);
    rewriteEach(getOperation(), expandMergeMeans);
  }
};
} // namespace
} // namespace mlir::readkv
