#include "CPU/CPUBackend.h"
#include "CPU/GroupUnpacker.h"
#include "CPU/PrefetchedDepthList.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/TokenKeys.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDCPUUNIFORMDOTS
#include "readkv/Transforms/Passes.h.inc"

/// Within one job, accumulates in the order of unpacking, and then stores the outputs in their
/// logical order from column `firstColumn` of `result`.
static void multiplyInSliceOrder(Builder &b, CodesType codes, const DepthList &list, Val base,
                                 const Tile &result, Val firstColumn) {
  SliceOrder order(codes, b.getLaneCount());
  int64_t stride = order.getSumCount();
  Val totals = b.createBuffer(list.heads * stride, b.getF32Type());
  b.createFor(0, list.heads * stride, 4 * b.getLaneCount(),
              [&](Val first) { b.store(b.splat(b.f32(0), 4 * b.getLaneCount()), totals, first); });
  list.multiplyRuns(b.i32(0), b.i32(0), base, {totals, b.i32(0), stride});
  b.createFor(0, list.heads, 1, [&](Val head) {
    Val source = b.index(head * stride), destination = b.index(result.getOffset(head, firstColumn));
    for (int first = 0; first < PageLayout(codes).outputs; first += b.getLaneCount()) {
      Val outputs;
      for (int output = first; output < first + b.getLaneCount(); output += 4) {
        Val quad = b.loadVector(totals, source + order.getOutputOffset(output), 4);
        outputs =
            outputs ? b.shuffle(outputs, quad, outputs.getWidth() + 4, std::identity()) : quad;
      }
      b.store(outputs, result.buffer, destination + first);
    }
  });
}

static void expandUniformDot(Builder &b, PrefixDotOp op) {
  CodesType codes = op.getPrefixes().getType().getCodes();
  if (!codes.getCode().isUniform())
    return;
  Pages pages(b, getPrefixRead(op).getCodes());
  Tile result = Tile::create(b, op.getType()).widen();
  PrefetchedDepthList list(b, {pages, codes, result.getRows().capacity, op.getBalanced()});
  list.buildFor(op);
  if (codes.isKeys()) {
    list.startKeyPrefetch();
    list.forEachKeyPage([&](Val, Val base, Val firstToken) {
      multiplyInSliceOrder(b, codes, list, base, result, firstToken);
    });
    multiplyLatestKeys(b, op, pages, result);
  } else {
    b.createSubgroupFor(
        1, [&](Val) { multiplyInSliceOrder(b, codes, list, b.i64(0), result, b.i32(0)); });
  }
  replacePrefixUser(op, result.getTensor());
}

/// Recomputes the dots of each page whose level is above 0, and prefetches the next such page.
static void expandRefine(Builder &b, RefineOp op) {
  CodesType codes = op.getCodes().getType();
  Pages pages(b, op.getCodes());
  Tile dots = Tile::get(b, op.getDots()).widen(), levels = Tile::get(b, op.getLevels());
  PrefetchedDepthList lists(b, {pages, codes, dots.getRows().capacity, /*isBalanced=*/true});
  {
    OpBuilder::InsertionGuard guard(b);
    hoistIfSharedBySplits(b, op);
    Tile weights = Tile::get(b, op.getWeights());
    lists.buildLevels(weights, Tile::get(b, op.getDepths()));
  }
  Extent tokens = dots.getColumns();
  int pageTokens = pages.layout.pageTokens;
  Val pageCount = ceilDiv(tokens.end, pageTokens);
  auto findRefinedPage = [&](Val first) {
    return b.createWhile(
        first,
        [&](Vals page) {
          return (page[0] < pageCount) & (b.load(levels.buffer, min(page[0], pageCount - 1)) <= 0);
        },
        [&](Vals page) { return Vals{page[0] + 1}; })[0];
  };
  auto selectList = [&](Val page) {
    return lists.selectLevel(
        min(b.load(levels.buffer, page), op.getDepths().getType().getDimSize(0) - 1) - 1);
  };
  auto locatePage = [&](Val page) {
    return pages.locate(tokens.getPosition(page * pageTokens)).headOffset;
  };
  Val state = PrefetchQueue::allocateState(b);
  auto startQueue = [&](Val page) {
    PrefetchQueue queue(b, {selectList(page).lines, state});
    queue.restart(locatePage(page));
    return queue;
  };
  b.createSubgroupFor((tokens.begin < tokens.end).to(b.getI32Type()), [&](Val) {
    Val first = findRefinedPage(b.i32(0));
    b.createIf(first < pageCount,
               [&] { startQueue(first).fetch(pages.getPagePool(b.getI8Type()), 16); });
    b.createWhile(
        first, [&](Vals page) { return page[0] < pageCount; },
        [&](Vals page) {
          Val next = findRefinedPage(page[0] + 1);
          PrefetchedDepthList list = selectList(page[0]);
          list.queue.emplace(startQueue(select(next < pageCount, next, page[0])));
          multiplyInSliceOrder(b, codes, list, locatePage(page[0]), dots, page[0] * pageTokens);
          return Vals{next};
        });
  });
  replaceOp(op, dots.getTensor());
}

namespace {
struct ExpandCPUUniformDots : impl::ExpandCPUUniformDotsBase<ExpandCPUUniformDots> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())) ||
        failed(requireBackend(getOperation(), getCPUBackend())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandUniformDot);
    rewriteEach(getOperation(), expandRefine);
  }
};
} // namespace
} // namespace mlir::readkv
