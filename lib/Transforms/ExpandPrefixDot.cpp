#include "Support/DepthList.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/TokenKeys.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDPREFIXDOT
#include "readkv/Transforms/Passes.h.inc"

/// A job multiplies all channels of one page.
static void multiplyKeys(DepthList &list, const Tile &result) {
  Builder &b = result.buffer.getBuilder();
  list.startKeyPrefetch();
  distributeChunks(result.getRows(), result.getColumns(),
                   [&](Val head, Val chunk) { result.store(b.f32(0), head, chunk); });
  list.forEachKeyPage([&](Val headBlock, Val base, Val firstToken) {
    list.multiplyRuns(headBlock, b.i32(0), base, {result.buffer, firstToken, result.rowStride});
  });
}

/// Each worker accumulates its steps in separate totals, which are then added in order.
static void multiplyValues(Builder &b, CodesType codes, const DepthList &list, const Tile &result) {
  PageLayout layout(codes);
  int64_t heads = list.heads, workerCount = list.getWorkerCount();
  Tile totals =
      Tile::create(b, RankedTensorType::get({workerCount * heads, layout.getUnpackedOutputs()},
                                            b.getF32Type()))
          .widen();
  distributeChunks(totals.getRows(), totals.getColumns(),
                   [&](Val row, Val chunk) { totals.store(b.f32(0), row, chunk); });
  b.createSubgroupFor(workerCount * list.headBlocks, [&](Val job) {
    Val worker = job / list.headBlocks;
    list.multiplyRuns(job % list.headBlocks, worker, b.i64(0),
                      {totals.buffer, totals.getOffset(worker * heads, 0), totals.rowStride});
  });
  distributeChunks(result.getRows(), Extent::get(b, layout.outputs), [&](Val head, Val chunk) {
    Val position = layout.getUnpackedPosition(min(chunk + b.getLaneIds(), layout.outputs - 1));
    Val sum = b.load(totals.buffer, totals.getOffset(head, position));
    for (int worker = 1; worker < workerCount; ++worker)
      sum = sum + b.load(totals.buffer, totals.getOffset(worker * heads + head, position));
    b.store(sum, result.buffer, result.getOffset(head, chunk));
  });
}

static void expandPrefixDot(Builder &b, PrefixDotOp op) {
  PrefixReadOp read = getPrefixRead(op);
  CodesType codes = read.getCodes().getType();
  Pages pages(b, read.getCodes());
  Tile result = Tile::create(b, op.getType()).widen();
  std::unique_ptr<DepthList> list =
      b.backend->createDepthList(b, {pages, codes, result.getRows().capacity, op.getBalanced()});
  list->buildFor(op);
  if (codes.isKeys())
    multiplyKeys(*list, result);
  else
    multiplyValues(b, codes, *list, result);
  multiplyLatestKeys(b, op, pages, result);
  replacePrefixUser(op, result.getTensor());
}

static LogicalResult checkLloydCode(PrefixDotOp op) {
  if (op.getPrefixes().getType().getCodes().getCode().isUniform())
    return op.emitOpError("has the uniform code: run the target's pass for it first, such as "
                          "--readkv-expand-digit-dots");
  return success();
}

namespace {
struct ExpandPrefixDot : impl::ExpandPrefixDotBase<ExpandPrefixDot> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())) ||
        failed(walkUntilFailure(getOperation(), checkLloydCode)))
      return signalPassFailure();
    rewriteEach(getOperation(), expandPrefixDot);
  }
};
} // namespace
} // namespace mlir::readkv
