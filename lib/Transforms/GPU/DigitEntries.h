#ifndef READKV_TRANSFORMS_GPU_DIGITENTRIES_H
#define READKV_TRANSFORMS_GPU_DIGITENTRIES_H

#include "GPU/Warp.h"
#include "readkv/Dialect/PageLayout.h"

namespace mlir::readkv {

/// The 32-bit entries of a `readkv.list_digits`. From the low end, the fields are a multiplier, the
/// digit's index within its page, and the item.
class DigitEntries {
public:
  /// In each step, a warp multiplies one sector of one entry per lane.
  static constexpr int kStepEntries = kWarpSize, kSliceBytes = 32;
  /// The maximum weight of an item, and the multiplier of its first digit.
  static constexpr int kMaxWeight = 32600, kFullMultiplier = 256;
  /// The sums over more items, at the largest weight, could overflow 32 bits.
  static constexpr int kMaxListItems = 512;

  explicit DigitEntries(const PageLayout &layout)
      : layout(layout), items(layout.items),
        indexBits(llvm::Log2_32_Ceil(layout.items * layout.digits)) {}

  /// The entry of an item's first digit, with a multiplier of 0.
  template <typename Int>
  Int encodeItem(Int item) const {
    return item << (kMultiplierBits + indexBits) | item % items << kMultiplierBits;
  }
  /// The addend to that entry for a later digit.
  int encodeDigit(int digit) const {
    int index = static_cast<int>(layout.getDigitOffset(digit) / layout.getDigitBytes());
    return (index << kMultiplierBits) + (kFullMultiplier >> 2 * digit);
  }
  /// The addend for the first of `digitCount` digits.
  static Val encodeFirstDigit(Val digitCount) {
    constexpr int kSingleMultiplier = kFullMultiplier * CodeTables::kSingleDigitGain;
    return select(digitCount > 1, digitCount.getBuilder().i32(kFullMultiplier), kSingleMultiplier);
  }

  Val getItem(Val entry) const { return entry >> (kMultiplierBits + indexBits); }
  Val getIndexInPage(Val entry) const { return entry >> kMultiplierBits & ((1 << indexBits) - 1); }
  static Val getMultiplier(Val entry) { return entry & ((1 << kMultiplierBits) - 1); }

private:
  static constexpr int kMultiplierBits = 9;
  PageLayout layout;
  int items, indexBits;
};

/// An MMA covers four heads.
inline int getQuadCount(int heads) { return (heads + 3) / 4; }

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_GPU_DIGITENTRIES_H
