#ifndef READKV_DIALECT_PAGELAYOUT_H
#define READKV_DIALECT_PAGELAYOUT_H

#include "readkv/Dialect/ReadKV.h"

namespace mlir::readkv {

/// The map from (item, output, code bit) to storage, for the keys or values of a cache.
///
/// A page holds, for each head: key planes, value planes, key scales, value scales. An item's code
/// bits are stored as *digits* of `digitBits` adjacent planes, most significant first. One digit of
/// all the item's outputs fills n = `getDigitBytes()` bytes: output o is in byte `o % n`, at field
/// `o / n` from the low end. Key words are then permuted by `getStoredWord`. With compact keys,
/// only the leading items store the last digits.
class PageLayout {
public:
  explicit PageLayout(CodesType codes);

  static int64_t getPageBytes(CacheType cache);
  /// Equal for two caches exactly when their pages are interchangeable.
  static std::string getId(CacheType cache);

  int pageTokens;
  int items;     ///< In one page.
  int outputs;   ///< Of one item, in one page.
  int digitBits; ///< 1, 2 or 4.
  int digits;
  int words;   ///< 32-bit words in one digit of one item.
  int swizzle; ///< 1 for none.

  bool isKeys() const { return keys; }
  int getDigitBytes() const { return 4 * words; }
  int getFieldsPerByte() const { return 8 / digitBits; }
  /// The mask of the lowest field of each byte of a word.
  int getDigitMask() const { return 0x01010101 * ((1 << digitBits) - 1); }
  /// The number of digits that a prefix of `depth` bits overlaps.
  int countDigits(int depth) const { return (depth + digitBits - 1) / digitBits; }

  int64_t getHeadStride() const;
  /// Byte offsets within a head.
  int64_t getPlanesOffset() const;
  int64_t getScalesOffset() const;
  int64_t getItemStride() const;
  /// The byte offset of digit `digit` from an item's first digit.
  int64_t getDigitOffset(int digit) const;
  /// The number of leading items that store digit `digit`.
  int getStoredItems(int digit) const {
    return code.countItemsDeeperThan(digit * digitBits, items);
  }

  /// A byte unpack operates within 128-bit blocks, so it moves word `4 b + u` of a vector to
  /// position `u * blocks + b`. Keys are stored in the inverse order, so that tokens end up in
  /// order.
  template <typename Int>
  Int getUnpackedWord(Int word) const {
    Int inVector = word % (4 * blocks);
    return word - inVector + inVector % 4 * blocks + inVector / 4;
  }
  template <typename Int>
  Int getStoredWord(Int unpacked) const {
    Int inVector = unpacked % (4 * blocks);
    return unpacked - inVector + inVector % blocks * 4 + inVector / blocks;
  }
  /// The word whose outputs the stored word `word` holds.
  template <typename Int>
  Int getLogicalWord(Int word) const {
    return keys ? getUnpackedWord(word) : word;
  }
  /// The shift of field `field` within a byte of digit `digit`.
  template <typename Int>
  Int getFieldShift(Int field, int digit) const {
    return (field ^ digit % swizzle) * digitBits;
  }
  /// Appends digit `digit`, from field `field` of each byte of `word`, to the prefix in each byte
  /// of `codes`.
  template <typename Int>
  Int appendDigit(Int codes, Int word, Int field, int digit) const {
    Int earlier = codes << digitBits;
    return earlier | (word >> getFieldShift(field, digit) & getDigitMask());
  }

  /// A slice is the words of one item that are unpacked together.
  int getSliceWords() const;
  int getSliceCount() const { return (words + getSliceWords() - 1) / getSliceWords(); }
  /// Unpacking yields this many results for each field, including padding.
  int getUnpackedBytes() const { return 4 * getSliceCount() * getSliceWords(); }
  int getUnpackedOutputs() const { return getUnpackedBytes() * getFieldsPerByte(); }
  /// The index of output `output` after unpacking.
  template <typename Int>
  Int getUnpackedPosition(Int output) const {
    if (keys)
      return output;
    Int byte = output % getDigitBytes(), word = getUnpackedWord(byte / 4);
    return output / getDigitBytes() * getUnpackedBytes() + word * 4 + byte % 4;
  }

private:
  int64_t getPlaneBytes() const {
    return int64_t{code.countStoredBits(items)} / digitBits * getDigitBytes();
  }
  PageLayout getSideLayout(Side side) const;

  CacheType cache;
  CodeAttr code;
  bool keys;
  bool itemMajor;
  int blocks;
};

} // namespace mlir::readkv

#endif // READKV_DIALECT_PAGELAYOUT_H
