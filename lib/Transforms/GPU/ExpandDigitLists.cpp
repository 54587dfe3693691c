#include "GPU/DigitEntries.h"
#include "GPU/GPUBackend.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/Tiles.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDDIGITLISTS
#include "readkv/Transforms/Passes.h.inc"

/// A lane lists adjacent items, so that adjacent sectors are requested together.
static constexpr int kLaneItems = 4;

namespace {

/// The digits of one item that get an entry.
struct DigitRange {
  Val first, end; ///< `first` is null for 0.
  Val firstMultiplier;

  Val getCount() const { return first ? end - first : end; }
};

} // namespace

static DigitRange findDigits(Builder &b, ListDigitsOp op, Val item) {
  PageLayout layout(op.getCodes());
  int storedDigits = layout.digits;
  // A row of channel depths may end within the last chunk. A page of tokens never does.
  bool hasPartialChunk = layout.items % (kLaneItems * b.getLaneCount()) != 0;
  Val index = hasPartialChunk ? min(item, layout.items - 1) : item;
  auto countDigits = [&](Val firstDepth) {
    Val depth = op.getDepths() ? b.load(op.getDepths(), firstDepth + index).to(b.getI32Type())
                               : b.i32(2 * storedDigits);
    return clamp(depth, 0, 2 * storedDigits) / 2;
  };
  Val isLive = isInRange(item - b(op.getBegin()), b(op.getEnd()) - b(op.getBegin()));
  Val end = select(isLive, countDigits(b(op.getFirstDepth())), 0);
  Val multiplier = DigitEntries::encodeFirstDigit(end);
  if (!op.getRefines())
    return {Val(), end, multiplier};
  Val known = min(countDigits(b.i32(0)), end);
  return {select(isEqual(known, 1) & (end > 1), 0, known), end,
          multiplier - select(known > 0, DigitEntries::encodeFirstDigit(known), 0)};
}

/// Stores the entries of each lane's items, from `position`.
static void storeEntries(Builder &b, ListDigitsOp op, Val firstItem, ArrayRef<DigitRange> ranges,
                         Val position) {
  PageLayout layout(op.getCodes());
  DigitEntries format(layout);
  Val firstEntry = format.encodeItem(firstItem);
  for (auto [index, range] : llvm::enumerate(ranges)) {
    // The items of a lane lie in one page, so the fields of their entries do not carry.
    Val entry = firstEntry | format.encodeItem(static_cast<int>(index));
    if (range.first)
      position = position - range.first;
    for (int digit = 0; digit < layout.digits; ++digit) {
      Val fields = digit > 0 ? b.i32(format.encodeDigit(digit)) : range.firstMultiplier;
      Val isListed = range.first ? (range.end > digit) & (range.first <= digit) : range.end > digit;
      b.storeIf(isListed, addWrapping(entry, fields), op.getEntries(), position + digit);
    }
    position = position + range.end;
  }
}

static void expandListDigits(Builder &b, ListDigitsOp op) {
  PageLayout layout(op.getCodes());
  DigitEntries format(layout);
  Val begin = b(op.getBegin()), end = b(op.getEnd()), first = b(op.getFirstEntry());
  int chunkItems = kLaneItems * b.getLaneCount();
  Val listEnd =
      b.createFor(begin & -chunkItems, end, chunkItems, first, [&](Val chunk, Vals cursor) {
        Val firstItem = chunk + b.getLaneIds() * kLaneItems, laneCount = b.i32(0);
        SmallVector<DigitRange> ranges;
        for (int index = 0; index < kLaneItems; ++index) {
          ranges.push_back(findDigits(b, op, firstItem + index));
          laneCount = laneCount + ranges.back().getCount();
        }
        Val entryCount = reduceSum(laneCount);
        // With a tolerance, most pages have no value to read.
        b.createIf(entryCount > 0, [&] {
          storeEntries(b, op, firstItem, ranges, cursor[0] + b.make<ScanOp>(laneCount) - laneCount);
        });
        return Vals{cursor[0] + entryCount};
      })[0];
  // A channel list has at least one step, so that its loop needs no test before the first.
  Val stepCount = max(ceilDiv(listEnd - first, DigitEntries::kStepEntries), layout.isKeys());
  b.storeIf(listEnd + b.getLaneIds() < first + stepCount * DigitEntries::kStepEntries,
            format.encodeItem(begin), op.getEntries(), listEnd);
  b.store(stepCount, op.getStepCounts(), b(op.getList()));
  op.erase();
}

namespace {
struct ExpandDigitLists : impl::ExpandDigitListsBase<ExpandDigitLists> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())) ||
        failed(requireBackend(getOperation(), getGPUBackend())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandListDigits);
  }
};
} // namespace
} // namespace mlir::readkv
