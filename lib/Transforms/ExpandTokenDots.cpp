#include "Support/Maps.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/TokenKeys.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDTOKENDOTS
#include "readkv/Transforms/Passes.h.inc"

static Val loadScales(Builder &b, const Pages &pages, Val positions, Val isLive) {
  Pages::Location location = pages.locate(select(isLive, positions, 0));
  Val index = (location.headOffset + pages.layout.getScalesOffset()) / 2 +
              (positions & (pages.layout.pageTokens - 1)).to(b.getI64Type());
  Val bits = b.loadIf(isLive, pages.getPagePool(b.getI16Type()), index, 0);
  return select(isLive, convertScales(bits, location.valid), 0.0);
}

static void expandTokenDot(Builder &b, TokenDotOp op) {
  PrefixReadOp read = getPrefixRead(op);
  Pages pages(b, read.getCodes());
  Tile dots = Tile::create(b, op.getDots().getType()),
       scales = Tile::create(b, op.getScales().getType());
  SpanOp span = op->getParentOfType<RowsOp>().getSpan();
  Val first = clamp(b(op.getFirst()), -kMaxPosition, kMaxPosition);
  Extent columns = scales.getColumns();
  Extent tokens = Extent::getRange(max(first, b(span.getBegin())),
                                   min(first + columns.capacity, b(span.getEnd())));
  distributeChunks(dots.getRows(), columns,
                   [&](Val head, Val chunk) { dots.store(b.f32(0), head, chunk); });
  columns.distributeChunks([&](Val chunk) {
    Val positions = first + (scales.isColumn() ? chunk : columns.getIndices(chunk));
    Val isLive = (positions >= tokens.begin) & (positions < tokens.end);
    scales.store(loadScales(b, pages, positions, isLive), 0, chunk);
  });
  multiplyTokenKeys(b, pages, read.getCodes().getType().getCode(), Tile::get(b, op.getWeights()),
                    read.getDepths(), tokens, dots, first);
  replacePrefixUser(op, {dots.getTensor(), scales.getTensor()});
}

namespace {
struct ExpandTokenDots : impl::ExpandTokenDotsBase<ExpandTokenDots> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandTokenDot);
  }
};
} // namespace
} // namespace mlir::readkv
