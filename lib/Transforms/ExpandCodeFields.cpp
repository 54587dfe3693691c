#include "Support/Builder.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDCODEFIELDS
#include "readkv/Transforms/Passes.h.inc"

/// A word with the low `bits` bits of every `period` bits set.
static uint32_t getLowBitMask(int bits, int period) {
  return ((1U << bits) - 1) * (0xffffffffU / ((1U << period) - 1));
}

namespace {

/// A null `Val` represents a word of zeros, which needs no instructions.
class TransposeNetwork {
public:
  explicit TransposeNetwork(Builder &b) : b(b) {}

  Val selectBits(uint32_t mask, Val set, Val clear) const {
    if (set && clear)
      return b.make<SelectBitsOp>(set, clear, mask);
    return set ? set & mask : clear ? clear & ~mask : Val();
  }

  /// The digits that hold bits `first` to `last` at their low end, least significant first.
  Vals align(ArrayRef<Val> digits, int digit, int first, int last) const {
    int excess = -last & (digit - 1);
    Vals aligned;
    for (int k = (last + excess) / digit - 1, remainingBits = last - first; remainingBits > 0;
         --k, remainingBits -= digit) {
      Val word = digits[k] >> excess;
      if (excess && remainingBits > digit - excess)
        word = selectBits(getLowBitMask(digit - excess, digit), word,
                          digits[k - 1] << (digit - excess));
      aligned.push_back(remainingBits < digit ? word & getLowBitMask(remainingBits, digit) : word);
    }
    return aligned;
  }

  /// Swaps the odd groups of `shift` bits in `low` with the even ones in `high`.
  void exchange(Val &low, Val &high, int shift) const {
    uint32_t even = getLowBitMask(shift, 2 * shift);
    if (low && high && !b.capabilities.hasBitSelect) {
      Val difference = ((low >> shift) ^ high) & even;
      low = low ^ difference << shift;
      high = high ^ difference;
      return;
    }
    Val shiftedLeft = high ? high << shift : Val(), shiftedRight = low ? low >> shift : Val();
    low = selectBits(even, low, shiftedLeft);
    high = selectBits(even, shiftedRight, high);
  }

  /// The same for swizzled planes, whose groups are already at their final bit positions.
  void exchangeSwizzled(Val &low, Val &high, int shift) const {
    uint32_t even = getLowBitMask(shift, 2 * shift);
    if (low && high && !b.capabilities.hasBitSelect) {
      Val difference = (low ^ high) & ~even;
      low = low ^ difference;
      high = high ^ difference;
      return;
    }
    Val first = selectBits(even, low, high);
    high = selectBits(even, high, low);
    low = first;
  }

private:
  Builder &b;
};

} // namespace

static void expandCodeFields(Builder &b, CodeFieldsOp op) {
  TransposeNetwork network(b);
  int digit = op.getDigit(), count = op.getNumResults();
  Vals words = op.getSwizzled()
                   ? b(op.getDigits().take_front(op.getLast()))
                   : network.align(b(op.getDigits()), digit, op.getFirst(), op.getLast());
  words.resize(count);
  for (int distance = 1; distance < count; distance *= 2)
    for (int k = 0; k < count; ++k) {
      if (k & distance)
        continue;
      if (op.getSwizzled())
        network.exchangeSwizzled(words[k], words[k + distance], distance);
      else
        network.exchange(words[k], words[k + distance], distance * digit);
    }
  replaceOp(op, llvm::to_vector_of<Value>(words));
}

namespace {
struct ExpandCodeFields : impl::ExpandCodeFieldsBase<ExpandCodeFields> {
  void runOnOperation() override {
    if (failed(requireTarget(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandCodeFields);
  }
};
} // namespace
} // namespace mlir::readkv
