#include "Support/Maps.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_TILETOKENS
#include "readkv/Transforms/Passes.h.inc"

namespace {

/// The softmax of one split's logits, before it is normalized.
struct SoftmaxTerms {
  Val exponentials, max, sum;
};

} // namespace

/// `narrow` converts the exponentials to their storage type.
static SoftmaxTerms exponentiate(Builder &b, Val logits, function_ref<Val(Val)> narrow) {
  Val max = buildReduction(b, Reduction::Max, logits, [](auto &x) { return x[0]; });
  Vals exponentials = buildMap(b, {Reduction::None, Reduction::Sum}, {logits, max}, [&](auto &x) {
    Val exponential = exp2(x[0] - x[1]);
    return Vals{narrow(exponential), exponential};
  });
  return {exponentials[0], max, exponentials[1]};
}

static Val computeLse(Builder &b, Value max, Value sum) {
  return buildElementwise(b, {max, sum}, [](auto &x) { return x[0] + log2(x[1]); });
}

/// The probabilities of a split's tokens, in a softmax with the overall `max` and `sum`.
static Val normalize(Builder &b, const SoftmaxTerms &split, Value max, Value sum,
                     function_ref<Val(Val)> widen) {
  Val factor = buildElementwise(b, {split.max, max, sum}, [](auto &x) {
    return select(isEqual(x[2], 0.0), 0.0, exp2(x[0] - x[1]) / x[2]);
  });
  return buildElementwise(b, {split.exponentials, factor},
                          [&](auto &x) { return multiplyReassociable(widen(x[0]), x[1]); });
}

static void expandSplitSoftmax(Builder &b, SoftmaxOp op) {
  if (!isa<SplitsOp>(op->getParentOp()))
    return;
  auto identity = [](Val exponential) { return exponential; };
  SoftmaxTerms terms = exponentiate(b, b(op.getLogits()), identity);
  replaceOp(op, {normalize(b, terms, terms.max, terms.sum, identity),
                 computeLse(b, terms.max, terms.sum)});
}

namespace {

/// Rewrites the ops of one `readkv.rows`, in order. A tensor of tokens is replaced by its stack of
/// tiles.
class Tiler {
public:
  explicit Tiler(RowsOp rowsOp) : b(rowsOp) {}

  void tileBody(RowsOp rowsOp) {
    if (SpanOp span = rowsOp.getSpan())
      clampSpan(span);
    SmallVector<Operation *> tiled;
    for (Operation &op : llvm::make_early_inc_range(*rowsOp.getBody())) {
      if (!llvm::any_of(llvm::concat<Value>(op.getOperands(), op.getResults()),
                        [](Value value) { return spansTokens(value.getType()); }))
        continue;
      b.setInsertionPoint(&op);
      b.setLoc(op.getLoc());
      tileOp(&op);
      tiled.push_back(&op);
    }
    for (Operation *op : llvm::reverse(tiled))
      op->erase();
  }

private:
  /// Prevents arithmetic on positions from overflowing, for any operands of the span.
  void clampSpan(SpanOp span) {
    b.setInsertionPoint(span);
    Val begin = clamp(b(span.getBegin()), 0, kMaxPosition);
    span->setOperands({begin, clamp(b(span.getEnd()), begin, kMaxPosition)});
  }

  Val createSlice(Value stack) {
    return b.make<SplitSliceOp>(SplitsOp::unstack(stack.getType()), stack);
  }

  /// The replacement of `value` within a split.
  Val getLocalValue(Value value) {
    if (auto read = value.getDefiningOp<PrefixReadOp>())
      return cloneLocally(read)[0];
    return stacks.contains(value) ? createSlice(stacks.lookup(value)) : b(value);
  }

  Vals cloneLocally(Operation *op) {
    IRMapping operands;
    for (Value operand : op->getOperands())
      operands.map(operand, Value(getLocalValue(operand)));
    return b(b.clone(*op, operands)->getResults());
  }

  void tileOp(Operation *op) {
    if (isa<PrefixReadOp>(op)) // It is cloned for each user.
      return;
    if (auto softmax = dyn_cast<SoftmaxOp>(op))
      return tileSoftmax(softmax);
    if (auto allocate = dyn_cast<AllocateOp>(op))
      return allocate.getBinned() ? tileBinned(allocate) : tileExact(allocate);
    Vals partials = buildSplits(b, [&] { return cloneLocally(op); });
    for (auto [result, partial] : llvm::zip_equal(op->getResults(), partials)) {
      if (spansTokens(result.getType())) {
        stacks.map(result, Value(partial));
        continue;
      }
      // The token dimension has been reduced: by the map's reduction kind, or by a dot product's
      // sum.
      auto map = dyn_cast<MapOp>(op);
      Reduction kind = map ? map.getKind(result.getResultNumber()) : Reduction::Sum;
      result.replaceAllUsesWith(b.make<MergeOp>(result.getType(), kind, partial));
    }
  }

  /// Each split exponentiates relative to its own maximum, and is rescaled once the overall maximum
  /// is known.
  void tileSoftmax(SoftmaxOp op) {
    // An exponential is at most 1, so 16 bits hold its exponent and nine mantissa bits.
    constexpr int kDroppedBits = 14;
    bool narrows = op.getCoarse() && b.capabilities.narrowsProbabilities;
    auto narrow = [&](Val exponential) {
      return narrows ? (addWrapping(exponential.bitcast(b.getI32Type()), 1 << (kDroppedBits - 1)) >>
                        kDroppedBits)
                           .to(b.getI16Type())
                     : exponential;
    };
    auto widen = [&](Val exponential) {
      return narrows ? (b.make<arith::ExtUIOp>(b.getI32Type(), exponential) << kDroppedBits)
                           .bitcast(b.getF32Type())
                     : exponential;
    };
    Vals partials = buildSplits(b, [&] {
      auto [exponentials, max, sum] = exponentiate(b, getLocalValue(op.getLogits()), narrow);
      return Vals{exponentials, max, sum};
    });
    Type perHead = op.getLse().getType();
    auto merged = b.create<MergeSoftmaxOp>(perHead, perHead, partials[1], partials[2]);
    op.getLse().replaceAllUsesWith(computeLse(b, merged.getMax(), merged.getSumExp()));
    Vals probabilities = buildSplits(b, [&] {
      SoftmaxTerms terms{createSlice(partials[0]), createSlice(partials[1]), Val()};
      return Vals{normalize(b, terms, merged.getMax(), merged.getSumExp(), widen)};
    });
    stacks.map(op.getProbabilities(), Value(probabilities[0]));
  }

  void tileBinned(AllocateOp op) {
    auto getIntegerRowType = [&](int64_t columns, unsigned bits) {
      return RankedTensorType::get({1, columns}, b.getIntegerType(bits));
    };
    Vals histograms = buildSplits(b, [&] {
      return b(b.create<HistogramOp>(getIntegerRowType(kTokens, 16), getIntegerRowType(1, 32),
                                     getIntegerRowType(HistogramOp::kBins, 16),
                                     getLocalValue(op.getWeights()), op.getRoots())
                   .getResults());
    });
    Val thresholds = b.make<ThresholdOp>(
        SplitsOp::stack(getIntegerRowType(ThresholdOp::kFieldCount, 32)), histograms[1],
        histograms[2], op.getBudget(), op.getCode(), op.getPooled(), op.getFrom());
    Vals depths = buildSplits(b, [&] {
      Val logWeights = createSlice(histograms[0]);
      return Vals{b.make<AssignDepthsOp>(op.getType(), logWeights, createSlice(thresholds),
                                         op.getCode(), op.getFrom())};
    });
    stacks.map(op.getResult(), Value(depths[0]));
  }

  void tileExact(AllocateOp op) {
    SpanOp span = op->getParentOfType<RowsOp>().getSpan();
    int size = b.schedule.getSplitTokens();
    Val start = b(span.getBegin()) / size * size;
    Val end = min(b(span.getEnd()) - start, b.make<SplitCountOp>() * size);
    Value depths = b.make<AllocateStackedOp>(
        SplitsOp::stack(op.getType()), stacks.lookup(op.getWeights()), b(span.getBegin()) - start,
        end, op.getBudget(), op.getCode(), op.getRoots(), op.getPooled(), op.getFrom());
    stacks.map(op.getResult(), depths);
  }

  Builder b;
  IRMapping stacks;
};

} // namespace

/// Whether `Tiler` replaces the op that defines `value` by one inside `readkv.splits`.
static bool isTiledValue(Value value) {
  Operation *op = value.getDefiningOp();
  return op && isa<RowsOp>(op->getParentOp()) && hasType(op, spansTokens) &&
         (spansTokens(value.getType()) || isa<PrefixesType>(value.getType()));
}

static LogicalResult checkTileable(Operation *op) {
  bool usesTiledValue = llvm::any_of(op->getOperands(), isTiledValue);
  if (op->getParentOfType<SplitsOp>())
    return usesTiledValue ? op->emitOpError("is in readkv.splits, but uses tokens from outside it")
                          : success();
  if (!usesTiledValue && !hasType(op, spansTokens))
    return success();
  if (!isa<RowsOp>(op->getParentOp()) ||
      !isa<ScalesOp, PrefixReadOp, PrefixDotOp, DecodeOp, EncodeOp, WriteOp, AllocateOp, SoftmaxOp,
           PartnerOp, ProjectOp, MapOp, LoadOp, StoreOp>(op))
    return op->emitOpError(
        "has a token dimension, so it must be a tensor op directly in readkv.rows");
  if (auto allocate = dyn_cast<AllocateOp>(op);
      allocate && !allocate.getBinned() && !usesTiledValue)
    return op->emitOpError("expects weights that are computed in its readkv.rows");
  return success();
}

namespace {

struct TileTokens : impl::TileTokensBase<TileTokens> {
  void runOnOperation() override {
    if (failed(requireSchedule(getOperation())) ||
        failed(walkUntilFailure(getOperation(), checkTileable)))
      return signalPassFailure();
    rewriteEach(getOperation(), expandSplitSoftmax);
    getOperation().walk([](RowsOp rowsOp) { Tiler(rowsOp).tileBody(rowsOp); });
  }
};

} // namespace
} // namespace mlir::readkv
