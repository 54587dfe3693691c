#include "Support/Arrays.h"
#include "Support/Maps.h"

namespace mlir::readkv {

Array::Array(Builder &b, Value memref) {
  auto metadata = b.create<memref::ExtractStridedMetadataOp>(memref);
  auto toI64 = [&](OpFoldResult part) {
    std::optional<int64_t> constant = getConstantIntValue(part);
    return constant ? b.i64(*constant) : b(cast<Value>(part)).to(b.getI64Type());
  };
  offset = toI64(metadata.getConstifiedMixedOffset());
  sizes = llvm::map_to_vector<3>(metadata.getConstifiedMixedSizes(), toI64);
  strides = llvm::map_to_vector<3>(metadata.getConstifiedMixedStrides(), toI64);
  Val elementCount = offset + 1;
  for (auto [size, stride] : llvm::zip(sizes, strides))
    elementCount = elementCount + (size - 1) * stride;
  flat = b.make<memref::ReinterpretCastOp>(
      MemRefType::get(ShapedType::kDynamic, getElementTypeOrSelf(memref)), metadata.getBaseBuffer(),
      b.getIndexAttr(0), OpFoldResult(Value(b.index(elementCount))),
      OpFoldResult(b.getIndexAttr(1)));
}

Val Array::getPosition(ArrayRef<Val> indices) const {
  Val result = offset;
  for (auto [index, stride] : llvm::zip_equal(indices, strides))
    result = result + index.to(offset.getType()) * stride;
  return result;
}

Val Array::checkBounds(Val condition, ArrayRef<Val> indices) const {
  for (auto [index, size] : llvm::zip_equal(indices, sizes))
    condition = condition & isInRange(index, size.to(condition.getBuilder().getI32Type()));
  return condition;
}

Val Array::checkPresence(Val condition) const {
  for (Val size : sizes)
    condition = condition & (size > 0);
  return condition;
}

Pages::Pages(Builder &b, Value codes)
    : layout(cast<CodesType>(codes.getType())), b(b),
      head(b(codes.getDefiningOp()->getOperands().back())),
      cache(codes.getDefiningOp()->getOperand(0).getDefiningOp<CacheOp>()),
      pages(b, cache.getPages()), table(b, cache.getPageTable()) {
  if (auto ofSequence = codes.getDefiningOp<CodesOp>())
    sequence = b(ofSequence.getSequence());
}

Pages::Location Pages::locate(Val position) const {
  Val page = position / layout.pageTokens;
  if (sequence) {
    Val inTable = isInRange(sequence, table.sizes[0].to(b.getI32Type())) &
                  (page < table.sizes[1].to(b.getI32Type()));
    page = b.loadIf(inTable, table.flat, table.getPosition({sequence, page}), -1);
  }
  Val valid = isInRange(page, pages.sizes[0].to(b.getI32Type())) &
              isInRange(head, CacheOp(cache).getType().getHeads());
  Val offset = select(valid, head, 0).to(b.getI64Type()) * layout.getHeadStride();
  return {pages.getPosition({select(valid, page, 0), offset}), valid};
}

Pages::Location Pages::locateTilePages(int64_t byteOffset) const {
  Extent tokens = Extent::get(b, kTokens), tilePages = Extent::get(b, countPagesInTile());
  int64_t size = llvm::alignTo(tilePages.capacity, b.getLaneCount());
  Location buffers{b.createBuffer(size, b.getI64Type()), b.createBuffer(size, b.getI8Type())};
  tilePages.distributeChunks([&](Val chunk) {
    Val first = min(tilePages.getIndices(chunk) * layout.pageTokens, max(tokens.end - 1, 0));
    Location location = locate(tokens.getPosition(first));
    b.store(location.headOffset + byteOffset, buffers.headOffset, chunk);
    b.store(location.valid.to(b.getI8Type()), buffers.valid, chunk);
  });
  return buffers;
}

Val Pages::getPagePool(Type element) const {
  int64_t bytes = element.getIntOrFloatBitWidth() / 8;
  if (bytes == 1)
    return pages.flat;
  Val size = pages.sizes[0] * pages.strides[0] / bytes;
  return b.make<memref::ViewOp>(MemRefType::get(ShapedType::kDynamic, element), pages.flat,
                                b.index(0), Value(b.index(size)));
}

int64_t Pages::countPagesInTile() const {
  return llvm::divideCeil(b.schedule.getTileTokens(), layout.pageTokens);
}

void Pages::ifPageIsLive(Val page, function_ref<void(const Extent &)> body) const {
  Extent tokens = Extent::get(b, kTokens);
  tokens.begin = max(tokens.begin, page * layout.pageTokens);
  tokens.end = min(tokens.end, (page + 1) * layout.pageTokens);
  b.createIf(tokens.begin < tokens.end, [&] { body(tokens); });
}

Val convertScales(Val bits, Val isValid) {
  Builder &b = bits.getBuilder();
  return select(isValid, bits.bitcast(b.getBF16Type()).to(b.getF32Type()), kNaN);
}

static void hoistIfInvariant(Builder &b, Operation *op, ArrayRef<Value> inputs) {
  auto isInvariant = [&](Value input) {
    return !input || !op->getParentRegion()->isAncestor(input.getParentRegion());
  };
  if (llvm::all_of(inputs, isInvariant))
    b.setInsertionPoint(op->getParentOfType<SplitsOp>());
}

void hoistIfSharedBySplits(Builder &b, PrefixDotOp op) {
  hoistIfInvariant(b, op, {op.getWeights(), getPrefixRead(op).getDepths()});
}

void hoistIfSharedBySplits(Builder &b, RefineOp op) {
  hoistIfInvariant(b, op, {op.getWeights(), op.getDepths()});
}

} // namespace mlir::readkv
