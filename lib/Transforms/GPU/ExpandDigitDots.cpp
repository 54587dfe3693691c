#include "GPU/DigitEntries.h"
#include "GPU/GPUBackend.h"
#include "Support/Arrays.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/TokenKeys.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDDIGITDOTS
#include "readkv/Transforms/Passes.h.inc"

namespace {

/// Each head's weights as 16-bit integers, and the scale of their products with digits.
struct IntegerWeights {
  Val integers, scales;
  int64_t stride;
};

/// Lists of digits, each over a range of the items.
struct DigitLists {
  Val entries, stepCounts;
  int64_t listCount, listEntries;
};

} // namespace

static IntegerWeights quantizeWeights(Builder &b, Value tensor) {
  Tile weights = Tile::get(b, tensor).widen();
  Tile integers = Tile::create(b, weights.getType().clone(b.getI16Type())).widen();
  Extent items = weights.getColumns();
  Val scales = b.createBuffer(weights.getRows().capacity, b.getF32Type());
  b.createSubgroupFor(weights.getRows().end, [&](Val head) {
    // Compared as integers, NaN is the largest magnitude, so it propagates to the result.
    Vals largest = items.foldUnrolled(
        items.splat(b.i32(0)), [&](const Extent &live, Val chunk, Vals partialMax) {
          Val magnitudes = abs(live.selectLive(chunk, weights.load(head, chunk), 0.0));
          return Vals{max(partialMax[0], magnitudes.bitcast(b.getI32Type()))};
        });
    Val scale = reduceMax(largest[0]).bitcast(b.getF32Type()) * (1.0 / DigitEntries::kMaxWeight);
    Val inverse = select(scale > 1e-37, 1.0 / scale, 0.0);
    items.foldUnrolled({}, [&](const Extent &, Val chunk, const Vals &) {
      Val rounded = fma(weights.load(head, chunk), inverse, kRoundingBias).bitcast(b.getI32Type());
      integers.store(rounded.to(b.getI16Type()), head, chunk);
      return Vals{};
    });
    b.store(scale * 0.5, scales, head); // A unit of the first digit is 1/2.
  });
  return {integers.buffer, scales, integers.rowStride};
}

/// Tokens get one list per subgroup. Channels get a single list, since subgroups take different
/// pages.
static DigitLists listDigits(Builder &b, PrefixReadOp read) {
  CodesType codes = read.getCodes().getType();
  PageLayout layout(codes);
  Extent items = Extent::get(b, codes.getItemCount());
  int64_t listItems = items.capacity;
  if (!codes.isKeys())
    listItems = std::min<int64_t>(
        llvm::alignTo(llvm::divideCeil(listItems, b.schedule.getSubgroups()), layout.pageTokens),
        DigitEntries::kMaxListItems);
  int64_t listCount = llvm::divideCeil(items.capacity, listItems);
  int64_t listEntries = llvm::alignTo(listItems * layout.digits, DigitEntries::kStepEntries);
  Val entries = b.createBuffer(listCount * listEntries, b.getI32Type());
  Val stepCounts = b.createBuffer(listCount, b.getI32Type());
  Value depths = read.getDepths() ? Tile::get(b, read.getDepths()).buffer : Value();
  b.createSubgroupFor(listCount, [&](Val list) {
    Val begin = max(items.begin, list * listItems), end = min(items.end, (list + 1) * listItems);
    b.create<ListDigitsOp>(entries, list * listEntries, stepCounts, list, begin, max(begin, end),
                           b.i32(0), depths, codes);
  });
  return {entries, stepCounts, listCount, listEntries};
}

/// The byte offset in the page pool of the digits of each page of the tile.
static Val findPageOffsets(const Pages &pages) {
  return pages.locateTilePages(pages.layout.getPlanesOffset()).headOffset;
}

/// A list for each level except level 0, with the digits that it adds to level 0.
static DigitLists listLevels(Builder &b, CodesType codes, const Tile &depths) {
  PageLayout layout(codes);
  int64_t listCount = depths.getRows().capacity - 1;
  int64_t listEntries = llvm::alignTo(layout.items * layout.digits, DigitEntries::kStepEntries);
  Val entries = b.createBuffer(listCount * listEntries, b.getI32Type());
  Val stepCounts = b.createBuffer(listCount, b.getI32Type());
  b.createSubgroupFor(listCount, [&](Val list) {
    b.create<ListDigitsOp>(entries, list * listEntries, stepCounts, list, b.i32(0),
                           b.i32(layout.items), depths.getOffset(list + 1, 0), depths.buffer, codes,
                           /*refines=*/true);
  });
  return {entries, stepCounts, listCount, listEntries};
}

/// The MMA operands for each step of lists of channels.
static Val packWeights(Builder &b, CodesType codes, const DigitLists &lists,
                       const IntegerWeights &weights, int heads) {
  int64_t listSteps = lists.listEntries / DigitEntries::kStepEntries;
  Val packed =
      b.createBuffer(lists.listCount * lists.listEntries * getQuadCount(heads) * 2, b.getI32Type());
  b.createSubgroupFor(
      lists.listCount == 1 ? b.load(lists.stepCounts, 0) : b.i32(lists.listCount * listSteps),
      [&](Val step) {
        b.createIf(step % listSteps < b.load(lists.stepCounts, step / listSteps), [&] {
          b.create<PackDigitWeightsOp>(lists.entries, step, weights.integers, packed, codes, heads,
                                       weights.stride);
        });
      });
  return packed;
}

/// Builds the weights, lists and MMA operands of `op`, before the splits if they share them.
template <typename Op>
static std::tuple<IntegerWeights, DigitLists, Val>
prepareKeyLists(Builder &b, Op op, CodesType codes, function_ref<DigitLists()> buildLists) {
  OpBuilder::InsertionGuard guard(b);
  hoistIfSharedBySplits(b, op);
  IntegerWeights weights = quantizeWeights(b, op.getWeights());
  DigitLists lists = buildLists();
  return {weights, lists, packWeights(b, codes, lists, weights, op.getType().getDimSize(0))};
}

/// A job multiplies one page by the list of all channels.
static Tile multiplyKeys(Builder &b, PrefixDotOp op, PrefixReadOp read) {
  CodesType codes = read.getCodes().getType();
  int heads = op.getType().getDimSize(0);
  auto [weights, list, packed] = prepareKeyLists(b, op, codes, [&] { return listDigits(b, read); });
  Pages pages(b, read.getCodes());
  Tile result = Tile::create(b, op.getType());
  Val pageOffsets = findPageOffsets(pages), pagePool = pages.getPagePool(b.getI8Type());
  int pageTokens = pages.layout.pageTokens, headBlock = b.schedule.getHeadBlock();
  int headBlocks = llvm::divideCeil(heads, headBlock);
  b.createSubgroupFor(pages.countPagesInTile() * headBlocks, [&](Val job) {
    Val page = job / headBlocks;
    pages.ifPageIsLive(page, [&](const Extent &) {
      // The scales of the keys and then of the values are needed next.
      constexpr int kGPULineBytes = 128;
      Val lines =
          min(b.getLaneIds() * kGPULineBytes, 4 * pageTokens - kGPULineBytes).to(b.getI64Type());
      b.create<PrefetchOp>(pagePool,
                           b.load(pageOffsets, page) + pages.layout.getScalesOffset() + lines);
      b.create<MultiplyDigitsOp>(pagePool, pageOffsets, page, b.i32(0), list.entries, b.i32(0),
                                 b.load(list.stepCounts, 0), packed, weights.scales,
                                 job % headBlocks * headBlock, result.buffer, page * pageTokens,
                                 codes, heads, weights.stride, result.rowStride);
    });
  });
  multiplyLatestKeys(b, op, pages, result);
  return result;
}

/// A job multiplies one slice by one list. Integer sums are exact, so jobs add them in any order.
static Tile multiplyValues(Builder &b, PrefixDotOp op, PrefixReadOp read) {
  CodesType codes = read.getCodes().getType();
  Pages pages(b, read.getCodes());
  IntegerWeights weights = quantizeWeights(b, op.getWeights());
  DigitLists lists = listDigits(b, read);
  Val pageOffsets = findPageOffsets(pages);
  Tile totals = Tile::create(b, op.getType().clone(b.getI32Type())).widen();
  distributeChunks(totals.getRows(), totals.getColumns(),
                   [&](Val head, Val chunk) { totals.store(b.i32(0), head, chunk); });

  int heads = op.getType().getDimSize(0), headBlock = b.schedule.getHeadBlock();
  int headBlocks = llvm::divideCeil(heads, headBlock);
  int sliceCount = llvm::divideCeil(pages.layout.getDigitBytes(), DigitEntries::kSliceBytes);
  b.createSubgroupFor(lists.listCount * sliceCount * headBlocks, [&](Val job) {
    Val list = job / (sliceCount * headBlocks), stepCount = b.load(lists.stepCounts, list);
    b.createIf(stepCount > 0, [&] {
      b.create<MultiplyDigitsOp>(pages.getPagePool(b.getI8Type()), pageOffsets, b.i32(0),
                                 job % sliceCount, lists.entries, list * lists.listEntries,
                                 stepCount, weights.integers, weights.scales,
                                 job / sliceCount % headBlocks * headBlock, totals.buffer, b.i32(0),
                                 codes, heads, weights.stride, totals.rowStride);
    });
  });

  Tile result = Tile::create(b, op.getType()).widen();
  distributeChunks(result.getRows(), result.getColumns(), [&](Val head, Val chunk) {
    result.store(totals.load(head, chunk).to(b.getF32Type()) * b.load(weights.scales, head), head,
                 chunk);
  });
  return result;
}

static void expandDigitDot(Builder &b, PrefixDotOp op) {
  PrefixReadOp read = getPrefixRead(op);
  CodesType codes = read.getCodes().getType();
  if (!codes.getCode().isUniform())
    return;
  replacePrefixUser(op, (codes.isKeys() ? multiplyKeys : multiplyValues)(b, op, read).getTensor());
}

/// A job multiplies one page by the list of its level, and adds the result to the dots.
static void expandDigitRefine(Builder &b, RefineOp op) {
  CodesType codes = op.getCodes().getType();
  int heads = op.getType().getDimSize(0);
  auto [weights, lists, packed] = prepareKeyLists(
      b, op, codes, [&] { return listLevels(b, codes, Tile::get(b, op.getDepths())); });
  Pages pages(b, op.getCodes());
  Tile dots = Tile::get(b, op.getDots()), levels = Tile::get(b, op.getLevels());
  Val pageOffsets = findPageOffsets(pages), pagePool = pages.getPagePool(b.getI8Type());
  int pageTokens = pages.layout.pageTokens, headBlock = b.schedule.getHeadBlock();
  int headBlocks = llvm::divideCeil(heads, headBlock);
  // A dynamic job count keeps readkv-promote-workspace from promoting the lists, of which a split
  // uses few.
  b.createSubgroupFor(ceilDiv(dots.getColumns().end, pageTokens) * headBlocks, [&](Val job) {
    Val page = job / headBlocks, list = min(b.load(levels.buffer, page), lists.listCount) - 1;
    b.createIf(list >= 0, [&] {
      b.create<MultiplyDigitsOp>(pagePool, pageOffsets, page, b.i32(0), lists.entries,
                                 list * lists.listEntries, b.load(lists.stepCounts, list), packed,
                                 weights.scales, job % headBlocks * headBlock, dots.buffer,
                                 page * pageTokens, codes, heads, weights.stride, dots.rowStride,
                                 /*accumulates=*/true);
    });
  });
  replaceOp(op, dots.getTensor());
}

namespace {
struct ExpandDigitDots : impl::ExpandDigitDotsBase<ExpandDigitDots> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())) ||
        failed(requireBackend(getOperation(), getGPUBackend())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandDigitDot);
    rewriteEach(getOperation(), expandDigitRefine);
  }
};
} // namespace
} // namespace mlir::readkv
