#include "Support/Arrays.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDPAGES
#include "readkv/Transforms/Passes.h.inc"

static void expandPageBounds(Builder &b, PageBoundsOp op) {
  Tile begins = Tile::create(b, op.getBegins().getType()),
       ends = Tile::create(b, op.getEnds().getType());
  Extent tokens = Extent::get(b, kTokens), pages = begins.getColumns();
  int pageTokens = b.schedule.getInterleaveTokens();
  pages.distributeChunks([&](Val chunk) {
    Val first = pages.getIndices(chunk) * pageTokens, isLive = first < tokens.end;
    first = select(isLive, first, 0);
    Val start = tokens.getPosition(first);
    begins.store(select(isLive, start + max(tokens.begin - first, 0), 0), 0, chunk);
    ends.store(select(isLive, start + min(tokens.end - first, pageTokens), 0), 0, chunk);
  });
  replaceOp(op, {begins.getTensor(), ends.getTensor()});
}

static void expandStoreByPage(Builder &b, StoreByPageOp op) {
  Tile table = Tile::get(b, op.getTable()), levels = Tile::get(b, op.getLevels());
  Array array(b, op.getArray());
  Extent tokens = Extent::get(b, kTokens), columns = table.getColumns();
  int pageTokens = b.schedule.getInterleaveTokens();
  b.createIf(array.checkPresence(tokens.begin < tokens.end), [&] {
    b.createSubgroupFor(ceilDiv(tokens.end, pageTokens), [&](Val page) {
      Val level = clamp(b.load(levels.buffer, page), 0, table.getRows().capacity - 1);
      b.createFor(0, columns.end, columns.width, [&](Val chunk) {
        Vals indices = b(op.getIndices());
        indices.append(
            {tokens.getPosition(page * pageTokens) / pageTokens, columns.getIndices(chunk)});
        Val isInside = array.checkBounds(columns.getMask(chunk), indices);
        b.storeIf(isInside, table.load(level, chunk), array.flat, array.getPosition(indices));
      });
    });
  });
  op.erase();
}

namespace {
struct ExpandPages : impl::ExpandPagesBase<ExpandPages> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandPageBounds);
    rewriteEach(getOperation(), expandStoreByPage);
  }
};
} // namespace
} // namespace mlir::readkv
