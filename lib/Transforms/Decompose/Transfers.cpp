// The decompositions of `readkv.append` and `readkv.dequantize`. A matrix has a row for each token.
#include "Decompose/Decompositions.h"
#include "Decompose/TensorBuilders.h"

namespace mlir::readkv {

/// The largest magnitude in each row, rounded up to bfloat16's precision.
static Val computeMaxScales(Builder &b, Val vectors) {
  // A maximum ignores NaN.
  Vals reductions = buildMap(b, {Reduction::Max, Reduction::Sum}, vectors,
                             [](auto &x) { return Vals{abs(x[0]), zeroOrNaN(x[0])}; });
  return buildElementwise(b, {reductions[0], reductions[1]}, [&](auto &x) {
    Val scale =
        (addWrapping(x[0].bitcast(b.getI32Type()), 0xffff) & 0xffff0000U).bitcast(b.getF32Type());
    // A scale whose inverse is flushed to zero gives NaN, and not a zero vector.
    return scale + (x[1] + zeroOrNaN(scale * 16.0));
  });
}

/// The root mean square of each row, in bfloat16's precision, or 1 if not `enabled`.
static Val computeRmsScales(Builder &b, Val vectors, int64_t dim, Val enabled) {
  // Dividing by the largest entry first keeps the squares in range.
  constexpr double kTiny = 1e-35;
  Val maxima =
      buildReduction(b, Reduction::Max, vectors, [](auto &x) { return max(abs(x[0]), kTiny); });
  Val inverses = buildElementwise(b, maxima, [](auto &x) { return 1.0 / x[0]; });
  Val squares = buildReduction(b, Reduction::Sum, {vectors, inverses}, [](auto &x) {
    Val ratio = x[0] * x[1];
    return ratio * ratio;
  });
  return buildElementwise(b, {squares, maxima}, [&](auto &x) {
    // A maximum whose inverse is flushed to zero gives NaN, and not a zero vector.
    Val scale = (sqrt(x[0] / dim) * x[1]).to(b.getBF16Type()).to(b.getF32Type());
    return select(enabled, scale, 1.0) + (zeroOrNaN(scale) + zeroOrNaN(x[1] * 16.0));
  });
}

namespace {

/// The tokens that one work item appends.
struct NewTokens {
  Val sequence;   ///< Null if positions are slots.
  Val batchIndex; ///< The index in the arrays' batch dimension.
  Val head;
  Val indexOffset; ///< A token's index in the arrays, minus its position.
  Val valid;       ///< If false, the tokens are stored as NaN.
};

} // namespace

static NewTokens selectLastTokens(Builder &b, AppendOp op) {
  Val tokens = createDim(b, op.getKeys(), 2);
  Vals coordinates =
      enterRows(b, {createDim(b, op.getKeys(), 0), createDim(b, op.getKeys(), 1)}, tokens,
                /*floating=*/true);
  tokens = tokens.to(b.getI32Type());
  Val length = SequenceExtent(b, op.getCache(), coordinates[0]).length,
      count = b.loadOr(op.getCounts(), coordinates[0], tokens);
  // With an invalid count, the last token of a non-empty sequence is stored as NaN.
  Val valid = isInRange(count, min(tokens, length) + 1);
  b.create<SpanOp>(length - select(valid, count, min(length, 1)), length);
  return {coordinates[0], coordinates[0], coordinates[1], tokens - length, valid};
}

/// There is a work item for each token, but the first in a run of consecutive slots stores the
/// entire run. Runs end at multiples of `kRunTokens`, so that a long prompt is stored in parallel.
static NewTokens selectSlotRun(Builder &b, AppendOp op) {
  Value keys = op.getKeys();
  Vals coordinates =
      enterRows(b, {createDim(b, keys, 0), createDim(b, keys, 2), createDim(b, keys, 1)},
                b.index(1), /*floating=*/true);
  Val batchIndex = coordinates[0], token = coordinates[1];
  constexpr int kRunTokens = 32;
  auto loadSlot = [&](Val index) {
    Value slots = op.getSlots();
    Val isInBounds = isInRange(b.index(batchIndex), createDim(b, slots, 0)) &
                     isInRange(b.index(index), createDim(b, slots, 1));
    Val slot = b.createIfElse(
        isInBounds,
        [&] {
          return b.make<memref::LoadOp>(slots, ValueRange{b.index(batchIndex), b.index(index)});
        },
        [&] { return b.i64(-1); });
    return select(isInRange(slot, kMaxPosition), slot.to(b.getI32Type()), -2);
  };
  auto continuesRun = [&](Val index, Val slot) {
    return (slot % kRunTokens > 0) & isEqual(loadSlot(index), slot);
  };
  Val slot = loadSlot(token), first = max(slot, 0);
  Val startsRun = (slot >= 0) & ((isEqual(first % kRunTokens, 0)) |
                                 (isEqual(loadSlot(token - 1), first - 1) ^ 1));
  Val count = b.createWhile(
      b.i32(1), [&](Vals n) { return startsRun & continuesRun(token + n[0], first + n[0]); },
      [&](Vals n) { return Vals{n[0] + 1}; })[0];
  b.create<SpanOp>(first, first + select(startsRun, count, 0));
  return {Val(), batchIndex, coordinates[2], token - first, b.materialize(1, b.getI1Type())};
}

static Val applyRope(Builder &b, AppendOp op, const NewTokens &tokens,
                     function_ref<Val(Val)> loadKeys) {
  int64_t dim = op.getCache().getType().getKeyDim();
  auto loadTable = [&](Value array, double padding) {
    return load(b, {array, {tokens.batchIndex, tokens.indexOffset, b.i32(0)}, {1, 2}}, kTokens, dim,
                b.f32(padding));
  };
  Val rotated = createDim(b, op.getCos(), 2).to(b.getI32Type()),
      interleaved = b(op.getInterleaved()) > 0;
  Val distance = select(interleaved, 1, rotated / 2);
  return buildElementwise(b,
                          {loadKeys(b.i32(0)), loadKeys(distance), loadKeys(0 - distance),
                           loadTable(op.getCos(), 1), loadTable(op.getSin(), 0)},
                          [&](auto &x) {
                            Val isFirst =
                                select(interleaved, x.column % 2, x.column - distance + 1) <= 0;
                            return fma(select(isFirst, 0.0 - x[1], x[2]), x[4], x[0] * x[3]);
                          });
}

template <typename TransferOp, typename Body>
static void forBothSides(Builder &b, TransferOp op, Val sequence, Val head, Body body) {
  body(CacheHead(b, op.getCache(), Side::Keys, sequence, head), op.getKeys(), op.getKeyMean(),
       op.getKeyMatrix());
  body(CacheHead(b, op.getCache(), Side::Values, sequence, head), op.getValues(), op.getValueMean(),
       op.getValueMatrix());
}

void decomposeAppend(Builder &b, AppendOp op) {
  NewTokens tokens = op.getSlots() ? selectSlotRun(b, op) : selectLastTokens(b, op);
  Val scaled = b(op.getTokenScales()) > 0, nanFlag = select(tokens.valid, b.f32(0), kNaN);
  forBothSides(
      b, op, tokens.sequence, tokens.head,
      [&](const CacheHead &side, Value array, Value mean, Value encoder) {
        auto loadVectors = [&](Val channel) {
          return load(
              b, {array, {tokens.batchIndex, tokens.head, tokens.indexOffset, channel}, {2, 3}},
              kTokens, side.type.getDim());
        };
        Val vectors = op.getCos() && side.type.isKeys() ? applyRope(b, op, tokens, loadVectors)
                                                        : loadVectors(b.i32(0));
        Val centered = buildElementwise(b, {vectors, side.loadMean(mean)},
                                        [](auto &x) { return x[0] - x[1]; });
        Val rotated = side.project(centered, encoder);
        Val scales = side.type.getCode().isUniform()
                         ? computeMaxScales(b, rotated)
                         : computeRmsScales(b, rotated, side.type.getDim(), scaled);
        Val inverses = buildElementwise(
            b, scales, [](auto &x) { return select(x[0] > 0.0, 1.0 / x[0], 0.0); });
        Val normalized =
            buildElementwise(b, {rotated, inverses}, [](auto &x) { return x[0] * x[1]; });
        Val encoded = b.make<EncodeOp>(getMatrixType(b, kTokens, side.type.getDim(), b.getI8Type()),
                                       normalized, side.type.getCode());
        b.create<WriteOp>(side.codes, encoded,
                          buildElementwise(b, scales, [&](auto &x) { return x[0] + nanFlag; }));
      });
}

void decomposeDequantize(Builder &b, DequantizeOp op) {
  Val capacity = createDim(b, op.getKeys(), 2);
  Vals coordinates =
      enterRows(b, {createDim(b, op.getKeys(), 0), createDim(b, op.getKeys(), 1)}, capacity);
  Val sequence = coordinates[0], head = coordinates[1], zero = b.i32(0);
  SequenceExtent extent(b, op.getCache(), sequence);
  capacity = capacity.to(b.getI32Type());
  Val end = select(extent.valid, min(extent.length, capacity), capacity);
  b.create<SpanOp>(min(extent.start, end), end);
  Val depth = clamp(b(op.getBits()), 0, CodeTables::kMaxBits).to(b.getI8Type());

  forBothSides(
      b, op, sequence, head, [&](const CacheHead &side, Value array, Value mean, Value decoder) {
        Val prefixes = side.readPrefixes(buildFill(b, depth, 1, side.type.getItemCount()));
        Val centroids = b.make<DecodeOp>(getMatrixType(b, kTokens, side.type.getDim()), prefixes);
        Val vectors = buildElementwise(
            b, {side.project(centroids, decoder), side.loadScales(kTokens, 1), side.loadMean(mean)},
            [&](auto &x) { return fma(x[0], select(extent.valid, x[1], kNaN), x[2]); });
        store(b, vectors, {array, {sequence, head, zero, zero}, {2, 3}});
      });
}

} // namespace mlir::readkv
