#include "Support/Tiles.h"

#include "Support/Rewrite.h"

namespace mlir::readkv {

Extent Extent::get(Builder &b, int64_t size) {
  if (size != kTokens)
    return {b.i32(0), b.i32(size), b.i32(0), size, size % b.getLaneCount() == 0, b.getLaneCount()};
  Operation *parent = b.getInsertionBlock()->getParentOp();
  auto splits =
      isa<SplitsOp>(parent) ? cast<SplitsOp>(parent) : parent->getParentOfType<SplitsOp>();
  Vals bounds = b(splits.getBody()->getArguments());
  return {bounds[1],
          bounds[2],
          bounds[0],
          b.schedule.getTileTokens(),
          false,
          b.getLaneCount(),
          b.schedule.isInterleaved()};
}

Val Extent::getPosition(Val index) const {
  if (!isInterleaved)
    return origin + index;
  Builder &b = index.getBuilder();
  return origin + index +
         (index & -b.schedule.getInterleaveTokens()) * (b.make<SplitCountOp>() - 1);
}

Val Extent::findIndex(Val position) const {
  Val distance = max(position - origin, 0);
  if (!isInterleaved)
    return distance;
  Builder &b = position.getBuilder();
  int pageTokens = b.schedule.getInterleaveTokens();
  Val stride = b.make<SplitCountOp>() * pageTokens;
  return distance / stride * pageTokens + min(distance % stride, pageTokens);
}

Extent Extent::getRange(Val begin, Val end) {
  Builder &b = begin.getBuilder();
  return {begin, end, b.i32(0), kMaxPosition, false, b.getLaneCount()};
}

Extent Extent::forSplits(Builder &b) { return getRange(b.i32(0), b.make<SplitCountOp>()); }

static int64_t getMaxVectorWidth(Builder &b, int64_t capacity) {
  return std::gcd<int64_t>(b.getWideVectorSize(), llvm::alignTo(capacity, b.getLaneCount()));
}

Extent Extent::widen() const {
  Extent wide = *this;
  wide.width = getMaxVectorWidth(begin.getBuilder(), capacity);
  return wide;
}

Val Extent::getMask(Val chunk) const {
  Builder &b = chunk.getBuilder();
  if (hasFullMasks)
    return b.materialize(1, VectorType::get(width, b.getI1Type()));
  return isInRange(getIndices(chunk - begin), end - begin);
}

Val Extent::selectLive(Val chunk, Val values, Operand otherwise) const {
  if (hasFullMasks)
    return values;
  Val isWhole = isInRange(chunk - begin, max(end - begin - (width - 1), 0));
  return chunk.getBuilder().createIfElse(
      isWhole, [&] { return values; }, [&] { return select(getMask(chunk), values, otherwise); });
}

Val Extent::getFirstChunk() const { return begin & -width; }

void Extent::distributeChunks(function_ref<void(Val)> body) const {
  readkv::distributeChunks(get(begin.getBuilder(), 1), *this, [&](Val, Val chunk) { body(chunk); });
}

Vals Extent::foldChunks(ArrayRef<Val> state, Builder::LoopBody body) const {
  return begin.getBuilder().createFor(getFirstChunk(), end, width, state, body);
}

Vals Extent::foldUnrolled(ArrayRef<Val> state,
                          function_ref<Vals(const Extent &, Val, Vals)> body) const {
  Builder &b = begin.getBuilder();
  int unroll = b.capabilities.batchesLoads ? 4 : 1;
  int64_t step = unroll * width;
  if (hasFullMasks || capacity < 4 * width)
    return foldChunks(
        state, [&](Val chunk, Vals values) { return body(*this, chunk, std::move(values)); });
  Extent unmaskedExtent = *this;
  unmaskedExtent.hasFullMasks = true;
  Val wholeBegin = (begin + (width - 1)) & -width;
  Val wholeEnd = wholeBegin + (max(end - wholeBegin, 0) & -step);
  Vals unmasked = b.createFor(wholeBegin, wholeEnd, step, state, [&](Val first, Vals values) {
    for (int index = 0; index < unroll; ++index)
      values = body(unmaskedExtent, first + index * width, values);
    return values;
  });
  return b.createFor(
      getFirstChunk() + (wholeEnd - wholeBegin), end, width, unmasked, [&](Val chunk, Vals values) {
        return body(*this, select(chunk < wholeEnd, getFirstChunk(), chunk), std::move(values));
      });
}

void distributeChunks(const Extent &rows, const Extent &columns,
                      function_ref<void(Val, Val)> body) {
  Builder &b = rows.begin.getBuilder();
  // Rows are partitioned only as far as needed to balance the subgroups.
  int64_t subgroups = b.schedule.getSubgroups();
  int64_t parts = std::min<int64_t>(subgroups / std::gcd(rows.capacity, subgroups),
                                    llvm::divideCeil(columns.capacity, columns.width));
  b.createSubgroupFor((rows.end - rows.begin) * parts, [&](Val job) {
    Val row = rows.begin + job / parts;
    b.createFor(columns.getFirstChunk() + job % parts * columns.width, columns.end,
                parts * columns.width, [&](Val chunk) { body(row, chunk); });
  });
}

Vals foldSplits(Builder &b, int batch, ArrayRef<Val> state,
                function_ref<Vals(Val split, Val isLive, Vals)> body) {
  Val count = b.make<SplitCountOp>();
  int step = b.capabilities.batchesLoads ? batch : 1;
  return b.createFor(0, count, step, state, [&](Val first, Vals values) {
    values = body(first, b.materialize(1, b.getI1Type()), values);
    for (int next = 1; next < step; ++next)
      values = body(min(first + next, count - 1), first + next < count, values);
    return values;
  });
}

Tile::Tile(Builder &b, Type tensorType)
    : type(cast<RankedTensorType>(tensorType)), width(b.getLaneCount()) {
  matrix = type.getRank() == 3 ? SplitsOp::unstack(type) : type;
  auto capacity = [&](int axis) {
    return matrix.isDynamicDim(axis) ? b.schedule.getTileTokens() : matrix.getDimSize(axis);
  };
  // The padding makes rows start in different shared memory banks and cache sets.
  int64_t padding = capacity(0) == 1                  ? 0
                    : b.capabilities.hasBankedScratch ? 256 / matrix.getElementTypeBitWidth()
                                                      : 16;
  rowStride = capacity(1) == 1 ? 1 : llvm::alignTo(capacity(1), b.getLaneCount()) + padding;
  splitStride = llvm::alignTo(capacity(0) * rowStride,
                              BufferOp::kAlignment * 8 / matrix.getElementTypeBitWidth());
}

Tile Tile::get(Builder &b, Value tensor) {
  Tile tile(b, tensor.getType());
  Type type = MemRefType::get(ShapedType::kDynamic, tile.type.getElementType());
  tile.buffer = b(b.create<UnrealizedConversionCastOp>(type, tensor).getResult(0));
  return tile;
}

Tile Tile::create(Builder &b, Type tensorType) {
  Tile tile(b, tensorType);
  tile.buffer = b.createBuffer(tile.splitStride, tile.type.getElementType());
  tile.buffer.getDefiningOp<BufferOp>().setPerSplit(tile.type.getRank() == 3);
  return tile;
}

Value Tile::getTensor() const {
  return buffer.getBuilder().create<UnrealizedConversionCastOp>(type, Value(buffer)).getResult(0);
}

Extent Tile::getColumns() const {
  Extent columns = Extent::get(buffer.getBuilder(), matrix.getDimSize(1));
  columns.width = width;
  return columns;
}

Tile Tile::widen() const {
  Tile wide = *this;
  int64_t size = matrix.getDimSize(1);
  Builder &b = buffer.getBuilder();
  wide.width = getMaxVectorWidth(b, size == kTokens ? b.schedule.getTileTokens() : size);
  return wide;
}

Val Tile::getOffset(Operand row, Operand column) const {
  Builder &b = buffer.getBuilder();
  Val start = matrix.getDimSize(0) == 1 ? b.i32(0) : b.i32(row) * rowStride;
  return isColumn() ? start : start + column;
}

Val Tile::getOffset(Operand split, Operand row, Operand column) const {
  Builder &b = buffer.getBuilder();
  Val index = b.i32(split);
  if (b.schedule.isInterleaved())
    index = b.make<WorkspaceIndexOp>(index);
  return index * splitStride + getOffset(row, column);
}

Val Tile::load(Operand row, Operand column) const {
  Builder &b = buffer.getBuilder();
  return isColumn() ? b.load(buffer, getOffset(row, column))
                    : b.loadVector(buffer, getOffset(row, column), width);
}

void Tile::store(Val value, Operand row, Operand column) const {
  Builder &b = buffer.getBuilder();
  b.store(isColumn() ? value : b.splat(value, width), buffer, getOffset(row, column));
}

BufferOp hoistFromSplits(BufferOp buffer) {
  Operation *splits = buffer->getParentOfType<RowsOp>().getBody()->findAncestorOpInBlock(*buffer);
  auto stacked = cast<BufferOp>(Builder(splits).clone(*buffer));
  stacked.setPerSplit(true);
  replaceOp(buffer, Builder(buffer).make<SplitSliceOp>(buffer.getType(), stacked));
  return stacked;
}

} // namespace mlir::readkv
