#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/Tiles.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDDEPTHLISTS
#include "readkv/Transforms/Passes.h.inc"

/// Below this many items per subgroup, a counting pass costs more than it saves.
static constexpr int64_t kMinPartItems = 128;

/// Each depth is first bucketed into a separate list, so a single subgroup needs no counting pass.
static void expandListByDepth(Builder &b, ListByDepthOp op) {
  int listCount = static_cast<int>(op.getUnits().size()), step = b.schedule.getStepItems();
  Extent items = Extent::getRange(b(op.getBegin()), b(op.getEnd()));
  items.capacity = op.getCapacity();
  if (!b.capabilities.hasIndependentLanes) // A warp buckets one item per thread.
    items = items.widen();
  int64_t bucketCapacity = llvm::alignTo(op.getCapacity(), items.width) + items.width;
  // List k has the items that are k refinements below the stored depth. The last has the unread
  // items.
  Val lists = b.createBuffer((listCount + 1) * bucketCapacity, b.getI16Type());
  Extent keys = Extent::get(b, listCount + 1);

  // A long list is partitioned among the subgroups, and each part has separate end indices.
  int64_t parts = std::clamp<int64_t>(items.capacity / kMinPartItems, 1, b.schedule.getSubgroups()),
          partItems = llvm::alignTo(llvm::divideCeil(items.capacity, parts), b.getWideVectorSize()),
          partEnds = llvm::alignTo(keys.capacity, b.getLaneCount()), last = (parts - 1) * partEnds;
  auto forEachChunk = [&](Val part, const Extent &all, function_ref<void(Val, Val)> body) {
    Val first = max(all.getFirstChunk(), part * partItems),
        end = min(all.end, (part + 1) * partItems);
    b.createFor(first, end, all.width, [&](Val chunk) {
      Val depths = b.loadVector(op.getDepths(), chunk, all.width).to(b.getI32Type());
      body(chunk,
           select(all.getMask(chunk),
                  listCount - min(max(depths, 0) / op.getRefinementBits(), listCount), listCount) +
               part * partEnds);
    });
  };
  Val counts = b.createBuffer(last, b.getI32Type()),
      ends = b.createBuffer(last + partEnds, b.getI32Type());
  if (parts > 1) {
    Extent::get(b, last).distributeChunks(
        [&](Val chunk) { b.store(keys.splat(b.i32(0)), counts, chunk); });
    b.createSubgroupFor(parts - 1, [&](Val part) {
      forEachChunk(part, items.widen(),
                   [&](Val, Val key) { b.create<AtomicIncrementOp>(counts, key); });
    });
  }
  keys.distributeChunks([&](Val chunk) {
    Val end = keys.getIndices(chunk) * bucketCapacity;
    for (int64_t first = 0; first <= last; first += partEnds) {
      b.store(end, ends, first + chunk);
      if (first < last)
        end = end + b.loadVector(counts, first + chunk, b.getLaneCount());
    }
  });
  b.createSubgroupFor(parts, [&](Val part) {
    forEachChunk(part, items, [&](Val chunk, Val key) {
      b.create<BucketAppendOp>(key, chunk, lists, ends, listCount);
    });
  });

  auto alignToStep = [&](Val count) { return ceilDiv(count, step) * step; };
  b.createSubgroupFor(1, [&](Val) {
    keys.foldChunks(b.i32(0), [&](Val chunk, Vals before) {
      Val lengths = alignToStep(b.loadVector(ends, last + chunk, b.getLaneCount()) -
                                keys.getIndices(chunk) * bucketCapacity);
      b.storeIf(keys.getMask(chunk), before[0] + b.make<ScanOp>(lengths) - lengths, op.getBounds(),
                chunk);
      return Vals{before[0] + reduceSum(lengths)};
    });
  });
  Val units = b.getOrCreateTable<float>("units_" + Twine(listCount), b.getF32Type(), op.getUnits());
  b.createSubgroupFor(listCount, [&](Val k) {
    Val start = b.load(op.getBounds(), k), count = b.load(ends, last + k) - k * bucketCapacity,
        unit = b.load(units, k);
    auto loadBucket = [&](Val chunk) {
      return b.loadVector(lists, k * bucketCapacity + chunk, b.getLaneCount()).to(b.getI32Type());
    };
    Val alignedCount = count & -b.getLaneCount();
    b.createFor(0, alignedCount, b.getLaneCount(), [&](Val chunk) {
      b.store(loadBucket(chunk), op.getItems(), start + chunk);
      b.store(b.splat(unit, b.getLaneCount()), op.getFactors(), start + chunk);
    });
    b.createIf(alignedCount < count, [&] {
      Val index = alignedCount + b.getLaneIds(),
          lastItem = b.load(lists, k * bucketCapacity + count - 1).to(b.getI32Type());
      Val isLive = index < count, fits = index < alignToStep(count);
      b.storeIf(fits, select(isLive, loadBucket(alignedCount), lastItem), op.getItems(),
                start + alignedCount);
      b.storeIf(fits, select(isLive, unit, 0.0), op.getFactors(), start + alignedCount);
    });
  });
  op.erase();
}

namespace {
struct ExpandDepthLists : impl::ExpandDepthListsBase<ExpandDepthLists> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandListByDepth);
  }
};
} // namespace
} // namespace mlir::readkv
