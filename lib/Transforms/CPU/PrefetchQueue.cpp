#include "CPU/PrefetchQueue.h"

#include "CPU/Features.h"

namespace mlir::readkv {

namespace {
enum Buffer { kLines, kState };
enum LinesField { kEnd, kFirstLine = 8 };
enum StateField { kNext, kBase, kStateFieldCount };
constexpr int kMaxBurstLines = 16;
} // namespace

/// Zen 3 drops prefetches beyond about 20 in flight. Cores with full-width AVX-512 allow more.
static int getCyclesPerLine(TargetAttr target) {
  return hasFullAVX512(target) && target.getCpu() != "znver4" ? 8 : 20;
}

/// The offsets of the cache lines of one digit. A digit that is not line-aligned may overlap one
/// more line.
static SmallVector<int> getLineOffsets(const PageLayout &layout) {
  SmallVector<int> offsets;
  for (int offset = 0; offset < layout.getDigitBytes(); offset += kLineBytes)
    offsets.push_back(offset);
  if (layout.getDigitBytes() % kLineBytes != 0 && kLineBytes % layout.getDigitBytes() != 0)
    offsets.push_back(layout.getDigitBytes() - 1);
  return offsets;
}

/// The scales of a page of keys are needed soon after its digits, and the values' scales follow
/// them.
static int getScaleLineCount(const PageLayout &layout) {
  return layout.isKeys() ? 4 * layout.pageTokens / kLineBytes : 0;
}

int64_t PrefetchQueue::getListSize(const PageLayout &layout, int64_t capacity) {
  int64_t lineCount = capacity * layout.digits * std::ssize(getLineOffsets(layout));
  return kFirstLine + getScaleLineCount(layout) + lineCount + kMaxBurstLines;
}

/// `fill` stores lines from the index that it receives, and returns the index after them.
static void buildLines(Val lines, const PageLayout &layout, bool listsScales,
                       function_ref<Val(Val)> fill) {
  Builder &b = lines.getBuilder();
  int scaleLines = listsScales ? getScaleLineCount(layout) : 0;
  b.createSubgroupFor(1, [&](Val) {
    if (scaleLines)
      b.store((b.iota(scaleLines) * kLineBytes + layout.getScalesOffset()).to(b.getI64Type()),
              lines, +kFirstLine);
    Val end = fill(b.i32(kFirstLine + scaleLines));
    // Padding refers to a line that is already cached.
    b.store(b.splat(b.i64(0), kMaxBurstLines), lines, end);
    b.store(end.to(b.getI64Type()), lines, +kEnd);
  });
}

/// Lists one digit of `count` items from list position `chunk`, and returns the next index.
static Val appendItemLines(const PageLayout &layout, Val addresses, Val chunk, Val count,
                           Operand digit, Val lines, Val next) {
  Builder &b = lines.getBuilder();
  Val starts = b.loadVector(addresses, chunk, b.getLaneCount()).to(b.getI64Type()) +
               (b.i32(digit) * layout.getDigitOffset(1)).to(b.getI64Type());
  for (int offset : getLineOffsets(layout)) {
    b.store(starts + offset, lines, next);
    next = next + clamp(count, 0, b.getLaneCount());
  }
  return next;
}

void PrefetchQueue::listLines(Val lines, const PageLayout &layout, Val addresses, Val bounds,
                              int bits) {
  Builder &b = lines.getBuilder();
  buildLines(lines, layout, /*listsScales=*/true, [&](Val first) {
    return b.createFor(0, b.load(bounds, bits), b.getLaneCount(), first, [&](Val chunk, Vals next) {
      // The list is sorted by decreasing depth, so the items that need a digit lead the chunk.
      for (int digit = 0; digit < layout.digits; ++digit)
        next[0] = appendItemLines(layout, addresses, chunk,
                                  b.load(bounds, bits - digit * layout.digitBits) - chunk, digit,
                                  lines, next[0]);
      return next;
    })[0];
  });
}

void PrefetchQueue::listLinesByDigit(Val lines, const PageLayout &layout, Val addresses, Val bounds,
                                     const Extent &items, function_ref<Val(Val)> getAddress) {
  Builder &b = lines.getBuilder();
  // Memory delivers consecutive lines twice as fast as scattered ones.
  constexpr int kSparseRatio = 4;
  int lineItems = std::max(kLineBytes / layout.getDigitBytes(), 1);
  auto appendWholeDigit = [&](Val digit, Val first) {
    return b.createFor(
        items.begin / layout.items * layout.items, items.end, layout.items, first,
        [&](Val item, Vals next) {
          Val start = getAddress(item).to(b.getI64Type()) +
                      (digit * layout.getDigitOffset(1)).to(b.getI64Type());
          Val lineCount =
              ceilDiv(min(items.end - item, layout.items) * layout.getDigitBytes(), kLineBytes);
          b.createFor(0, lineCount, b.getLaneCount(), [&](Val line) {
            b.store(start + ((line + b.getLaneIds()) * kLineBytes).to(b.getI64Type()), lines,
                    next[0] + line);
          });
          return Vals{next[0] + lineCount};
        })[0];
  };
  buildLines(lines, layout, /*listsScales=*/true, [&](Val first) {
    return b.createFor(0, layout.digits, 1, first, [&](Val digit, Vals next) {
      Val count = b.load(bounds, layout.digits - digit);
      return Vals{b.createIfElse(
          count * kSparseRatio * lineItems >= 2 * (items.end - items.begin),
          [&] { return appendWholeDigit(digit, next[0]); },
          [&] {
            return b.createFor(0, count, b.getLaneCount(), next, [&](Val chunk, Vals cursor) {
              return Vals{appendItemLines(layout, addresses, chunk, count - chunk, digit, lines,
                                          cursor[0])};
            })[0];
          })};
    })[0];
  });
}

void PrefetchQueue::listKeyLines(Val lines, const PageLayout &layout, Val depths, Val knownDepths) {
  Builder &b = lines.getBuilder();
  int lineItems = kLineBytes / layout.getDigitBytes();
  auto getLineDepth = [&](Val buffer, Val item) {
    Val depth = b.load(buffer, item);
    for (int other = 1; other < lineItems; ++other)
      depth = max(depth, b.load(buffer, item + other));
    return depth;
  };
  buildLines(lines, layout, /*listsScales=*/!knownDepths, [&](Val next) {
    for (int digit = 0; digit < layout.digits; ++digit)
      next =
          b.createFor(0, layout.getStoredItems(digit), lineItems, next, [&](Val item, Vals index) {
            Val isNeeded = getLineDepth(depths, item) > digit * layout.digitBits;
            if (knownDepths)
              isNeeded = isNeeded & (getLineDepth(knownDepths, item) <= digit * layout.digitBits);
            b.store(
                (item * layout.getDigitBytes() + layout.getDigitOffset(digit)).to(b.getI64Type()),
                lines, index[0]);
            return Vals{index[0] + isNeeded.to(b.getI32Type())};
          })[0];
    return next;
  });
}

Val PrefetchQueue::allocateState(Builder &b) {
  return b.createBuffer(kStateFieldCount, b.getI64Type());
}

PrefetchQueue PrefetchQueue::start(Val lines) {
  Builder &b = lines.getBuilder();
  PrefetchQueue queue(b, {lines, allocateState(b)});
  b.createSubgroupFor(1, [&](Val) { queue.restart(b.i64(0)); });
  return queue;
}

void PrefetchQueue::restart(Val base) const {
  b.store(b.i64(+kFirstLine), buffers[kState], +kNext);
  b.store(base, buffers[kState], +kBase);
}

void PrefetchQueue::advance(Value pagePool, int cycles) const {
  fetch(pagePool, llvm::divideNearest(cycles, getCyclesPerLine(b.target)));
}

void PrefetchQueue::advanceInLoop(Value pagePool, Val iteration, int cycles) const {
  int period = std::max<int>(llvm::bit_floor<unsigned>(getCyclesPerLine(b.target) / 2 / cycles), 1);
  b.createIf(isEqual(iteration % period, 0), [&] { fetch(pagePool, 1); });
}

void PrefetchQueue::fetch(Value pagePool, int lines) const {
  int count = std::clamp(lines, 1, kMaxBurstLines);
  Val next = b.load(buffers[kState], +kNext);
  b.createIf(next < b.load(buffers[kLines], +kEnd), [&] {
    Val base = b.load(buffers[kState], +kBase);
    for (int line = 0; line < count; ++line) {
      constexpr int kL2Locality = 2;
      Value address = b.index(base + b.load(buffers[kLines], next + line));
      b.create<memref::PrefetchOp>(pagePool, address, /*isWrite=*/false, kL2Locality,
                                   /*isDataCache=*/true);
    }
    b.store(next + count, buffers[kState], +kNext);
  });
}

} // namespace mlir::readkv
