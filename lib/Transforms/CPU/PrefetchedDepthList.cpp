#include "CPU/PrefetchedDepthList.h"

namespace mlir::readkv {

/// A view of `size` elements of the byte buffer `bytes`, from byte `offset`.
static Val viewBytes(Val bytes, Val offset, int64_t size, Type element) {
  Builder &b = bytes.getBuilder();
  return b.make<memref::ViewOp>(MemRefType::get(ShapedType::kDynamic, element), bytes,
                                b.index(offset), Value(b.index(size)));
}

/// In `buildLevels`, the buffers of all levels are contiguous.
Val PrefetchedDepthList::allocate(int64_t size, Type element) {
  if (!level)
    return DepthList::allocate(size, element);
  int64_t elementBytes = element.getIntOrFloatBitWidth() / 8;
  int64_t bytes = llvm::alignTo(size * elementBytes, kLineBytes);
  Val allLevels;
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(level.getParentBlock()->getParentOp());
    allLevels = b.createBuffer(levelCount * bytes, b.getI8Type());
  }
  return viewBytes(allLevels, level * bytes, bytes / elementBytes, element);
}

void PrefetchedDepthList::buildLevels(const Tile &weights, const Tile &depths) {
  levelCount = depths.getRows().capacity - 1;
  knownDepths = depths.buffer;
  b.createFor(0, levelCount, 1, [&](Val index) {
    level = index;
    build(weights, viewBytes(depths.buffer, depths.getOffset(index + 1, 0), depths.rowStride,
                             b.getI8Type()));
  });
  level = knownDepths = Val();
}

PrefetchedDepthList PrefetchedDepthList::selectLevel(Val index) const {
  PrefetchedDepthList list = *this;
  auto rebind = [&](Val &view) {
    auto allLevels = view.getDefiningOp<memref::ViewOp>().getSource().getDefiningOp<BufferOp>();
    int64_t bytes = allLevels.getSize() / levelCount;
    view =
        viewBytes(b(allLevels.getResult()), index * bytes,
                  bytes * 8 / view.getElementType().getIntOrFloatBitWidth(), view.getElementType());
  };
  for (Val *view : {&list.bounds, &list.addresses, &list.lines})
    rebind(*view);
  for (Tier &tier : list.tiers)
    for (Val *view : {&tier.packed, &tier.scales, &tier.sums})
      rebind(*view);
  return list;
}

/// The addresses are computed before the weights are packed, so that prefetches overlap the
/// packing.
void PrefetchedDepthList::prepareLoads(const Extent &extent, Val depths) {
  // Loops read whole vectors, and look ahead.
  addresses =
      allocate(capacity + std::max(2 * b.getWideVectorSize(), kCPULookAhead), getAddressType());
  std::function<Val(Val)> getAddress = buildAddressing(extent);
  Val length = b.load(bounds, depthCount);
  int step = b.schedule.getStepItems();
  b.createSubgroupFor(1, [&](Val) {
    b.createFor(0, length, step, [&](Val first) { // Scalar loads are faster than gathers.
      for (int index = 0; index < step; ++index)
        b.store(getAddress(b.load(items, b.index(first) + index)), addresses,
                b.index(first) + index);
    });
    b.store(b.splat(getAddress(extent.begin), kCPULookAhead), addresses, length);
  });

  const PageLayout &layout = pages.layout;
  lines = allocate(PrefetchQueue::getListSize(layout, capacity), b.getI64Type());
  if (!code.isUniform())
    PrefetchQueue::listLines(lines, layout, addresses, bounds, depthCount);
  else if (codes.isKeys() && depths)
    PrefetchQueue::listKeyLines(lines, layout, depths, knownDepths);
  else
    PrefetchQueue::listLinesByDigit(lines, layout, addresses, bounds, extent, getAddress);
  if (!codes.isKeys())
    queue.emplace(PrefetchQueue::start(lines));
}

void PrefetchedDepthList::prefetchWhilePacking(int64_t itemCount) {
  if (!codes.isKeys())
    queue->advance(pages.getPagePool(b.getI8Type()), /*cycles=*/20 + itemCount);
}

/// Queues the same channels of the next page, which may be the first page of the next split.
void PrefetchedDepthList::prefetchNextKeyPage(const Extent &tokens, Val page) {
  int pageTokens = pages.layout.pageTokens;
  Val end = b(page.getParentRegion()->getParentOfType<RowsOp>().getSpan().getEnd());
  Val next = tokens.getPosition((page + 1) * pageTokens);
  if (tokens.isInterleaved)
    next = select(next < end, next, tokens.origin + pageTokens);
  queue->restart(pages.locate(min(next, end - 1)).headOffset);
}

} // namespace mlir::readkv
