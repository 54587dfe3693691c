#include "Decompose/TensorBuilders.h"

namespace mlir::readkv {

Vals enterRows(Builder &b, ArrayRef<Value> sizes, Value maxTokens, bool floating,
               bool interleaved) {
  auto rowsOp = b.create<RowsOp>(sizes, maxTokens, floating, interleaved, ScheduleAttr());
  Block *body = b.createBlock(&rowsOp.getRegion());
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    body->addArgument(b.getI32Type(), b.getLoc());
  return b(body->getArguments());
}

static IntegerAttr getPeriodAttr(Builder &b, const ArraySlice &slice) {
  return slice.period ? b.getI32IntegerAttr(slice.period) : nullptr;
}

Val load(Builder &b, const ArraySlice &slice, int64_t rows, int64_t columns, Value padding) {
  Type element = dyn_cast<IntegerType>(getElementTypeOrSelf(slice.array));
  return b.make<LoadOp>(getMatrixType(b, rows, columns, element), slice.array, slice.origin,
                        padding, slice.axes, getPeriodAttr(b, slice));
}

void store(Builder &b, Value matrix, const ArraySlice &slice) {
  if (slice.array)
    b.create<StoreOp>(matrix, slice.array, slice.origin, slice.axes, getPeriodAttr(b, slice));
}

Val buildFill(Builder &b, Val element, int64_t rows, int64_t columns) {
  return buildMap(b, Reduction::None, {}, [&](auto &) { return Vals{element}; },
                  {rows, columns})[0];
}

SequenceExtent::SequenceExtent(Builder &b, Value cache, Val sequence)
    : start(b.make<StartOp>(cache, sequence)) {
  auto op = b.create<LengthOp>(cache, sequence);
  length = b(op.getLength());
  valid = b(op.getValid());
}

CacheHead::CacheHead(Builder &b, Value cache, Side side, Val sequence, Val head)
    : b(b), type(CodesType::get(b.getContext(), side, cast<CacheType>(cache.getType()))),
      codes(sequence ? b.make<CodesOp>(type, cache, sequence, head)
                     : b.make<SlotsOp>(type, cache, head)),
      head(head) {}

Val CacheHead::loadMean(Value means) const {
  return load(b, {means, {head, b.i32(0)}, {-1, 1}}, 1, type.getDim());
}

Val CacheHead::project(Val vectors, Value matrices) const {
  return b.make<ProjectOp>(vectors.getType(), vectors, matrices, head);
}

Val CacheHead::loadScales(int64_t rows, int64_t columns) const {
  return b.make<ScalesOp>(getMatrixType(b, rows, columns), codes);
}

Val CacheHead::readPrefixes(Val depths) const {
  return b.make<PrefixReadOp>(PrefixesType::get(b.getContext(), type), codes, depths);
}

} // namespace mlir::readkv
