#include "Support/Arrays.h"
#include "Support/Maps.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

#include "mlir/IR/Dominance.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDPROJECTIONS
#include "readkv/Transforms/Passes.h.inc"

static Val hasHead(Builder &b, ProjectOp op, const Array &matrices) {
  return isInRange(b(op.getHead()), matrices.sizes[0].to(b.getI32Type()));
}

/// A job keeps a block of `height` rows of the result in registers, and iterates over the matrix's
/// rows.
static void projectRows(Builder &b, ProjectOp op, const Tile &result, int64_t height) {
  Tile input = Tile::get(b, op.getInput());
  Array matrices(b, op.getMatrices());
  Extent rows = input.getRows(), columns = input.getColumns();
  int64_t dim = columns.capacity, chunks = llvm::divideCeil(dim, b.getLaneCount());
  // With few rows a GPU is latency-bound, so it uses narrow blocks and many loads in flight.
  bool hasFewRows = b.capabilities.batchesLoads && (height == 1 || !op.getType().isDynamicDim(0));
  // With more than 384 resident threads, each has too few registers for 64 loads.
  int64_t maxLoads = b.schedule.getResidentThreads() > 384 ? 32 : 64;
  int64_t unroll = hasFewRows ? std::gcd(dim, maxLoads) : 2;
  int64_t width = hasFewRows ? 1 : std::min<int64_t>(b.capabilities.accumulatorCount / height, 8);
  while (chunks % width != 0)
    --width;

  int64_t columnBlocks = chunks / width;
  Val isValidHead = hasHead(b, op, matrices);
  b.createSubgroupFor(ceilDiv(rows.end - rows.begin, height) * columnBlocks, [&](Val job) {
    // The last block may overlap the one before.
    Val firstRow = min(rows.begin + job / columnBlocks * height, rows.end - height),
        firstChunk = job % columnBlocks * width * b.getLaneCount();
    Val origin = matrices.getPosition({b(op.getHead()), b.i32(0), firstChunk});
    Val inputOffset = b.index(input.getOffset(firstRow, 0));
    Vals initial(height * width, b.splat(select(isValidHead, b.f32(0), kNaN), b.getLaneCount()));
    Vals sums = b.createFor(
        0, select(isValidHead, b.i32(dim), 0), unroll, initial, [&](Val first, Vals partial) {
          for (int64_t k = 0; k < unroll; ++k) {
            Vals entries;
            for (int64_t c = 0; c < width; ++c) {
              Val position =
                  origin + (first * dim).to(b.getI64Type()) + (k * dim + c * b.getLaneCount());
              entries.push_back(b.loadIf(columns.getMask(firstChunk + c * b.getLaneCount()),
                                         matrices.flat, position, 0));
            }
            for (int64_t r = 0; r < height; ++r) {
              Val factor =
                  b.load(input.buffer, inputOffset + b.index(first) + (r * input.rowStride + k));
              for (int64_t c = 0; c < width; ++c)
                partial[r * width + c] = fma(entries[c], factor, partial[r * width + c]);
            }
          }
          return partial;
        });
    Val resultOffset = b.index(result.getOffset(firstRow, firstChunk));
    for (auto [index, sum] : llvm::enumerate(sums))
      b.store(sum, result.buffer,
              resultOffset + (index / width * result.rowStride + index % width * b.getLaneCount()));
  });
}

/// Prefetches the matrix at the start of the phase, to overlap its latency with other loads.
static void prefetchMatrix(ProjectOp op) {
  Operation *first = op;
  while (first->getPrevNode() && !isa<SplitsOp, BudgetGroupBarrierOp>(first->getPrevNode()))
    first = first->getPrevNode();
  DominanceInfo dominance;
  while (!dominance.properlyDominates(op.getHead(), first) ||
         !dominance.properlyDominates(op.getMatrices(), first))
    first = first->getNextNode();
  Builder b(first);
  constexpr int kLineFloats = 32;
  Array matrices(b, op.getMatrices());
  int64_t dim = op.getType().getDimSize(1);
  Val origin = matrices.getPosition({b(op.getHead()), b.i32(0), b.i32(0)});
  Extent lines = Extent::get(b, dim * dim / kLineFloats);
  lines.distributeChunks([&](Val chunk) {
    Val line = min(lines.getIndices(chunk), lines.end - 1).to(b.getI64Type());
    b.createIf(hasHead(b, op, matrices),
               [&] { b.create<PrefetchOp>(matrices.flat, origin + line * kLineFloats); });
  });
}

static void expandProject(Builder &b, ProjectOp op) {
  if (b.capabilities.prefetchesMatrices && isa<RowsOp>(op->getParentOp()))
    prefetchMatrix(op);
  Tile result = Tile::create(b, op.getType());
  Extent rows = result.getRows();
  if (!op.getType().isDynamicDim(0)) {
    // Each block of rows loads the matrix again.
    int64_t blockCount = llvm::divideCeil(rows.capacity, b.capabilities.batchesLoads ? 8 : 4);
    projectRows(b, op, result, llvm::divideCeil(rows.capacity, blockCount));
  } else {
    int height = b.capabilities.projectionRows;
    b.createIf(
        rows.end - rows.begin >= height, [&] { projectRows(b, op, result, height); },
        [&] { projectRows(b, op, result, 1); });
  }
  replaceOp(op, result.getTensor());
}

namespace {
struct ExpandProjections : impl::ExpandProjectionsBase<ExpandProjections> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandProject);
  }
};
} // namespace
} // namespace mlir::readkv
