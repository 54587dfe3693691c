#ifndef READKV_TRANSFORMS_CPU_GROUPUNPACKER_H
#define READKV_TRANSFORMS_CPU_GROUPUNPACKER_H

#include "CPU/Features.h"
#include "Support/Builder.h"
#include "readkv/Dialect/PageLayout.h"

namespace mlir::readkv {

/// Whether centroids are multiplied in registers, without a buffer. With more heads or
/// fewer registers, the blocks of accumulators become so narrow that too much unpacking is
/// repeated.
inline bool multipliesDirectly(TargetAttr target, int64_t heads, bool isUniform) {
  if (isUniform)
    return heads <= (hasManyRegisters(target) ? 4 : 2);
  return hasFullAVX512(target) && heads <= 4;
}

/// The partition of an item's outputs into slices that are unpacked together, and each output's
/// offset among a head's sums.
class SliceOrder {
public:
  SliceOrder(CodesType codes, int lanes);

  /// The offset among a head's sums of `vector`, in slice 0.
  template <typename Int>
  Int getVectorOffset(Int vector) const {
    return vector / quarters * fieldStride + vector % quarters * lanes;
  }
  /// For the uniform code, the offset among a head's sums of the four outputs from `output`.
  int getOutputOffset(int output) const;
  int getSumCount() const { return layout.getFieldsPerByte() * fieldStride; }

  /// A slice has `quarters * lanes` bytes of each digit. `quarters` is 2 for half a vector, and
  /// otherwise 4.
  int quarters, sliceCount;

private:
  PageLayout layout;
  int lanes, fieldStride;
};

/// Unpacks the planes of a group of listed items into vectors of integer centroids. A lane holds
/// one output, and its 32-bit word the centroids of four items, or of two if `wide`. Vector
/// `quarters * field + quarter` has that field of that quarter of a slice's bytes.
class GroupUnpacker {
public:
  using Sink = function_ref<void(int vector, Val words)>;

  GroupUnpacker(Builder &b, StreamOp stream, bool wide)
      : slices(stream.getCodes(), b.getLaneCount()), b(b), stream(stream),
        layout(stream.getCodes()), wide(wide) {}

  int getItemCount() const { return wide ? 2 : 4; }
  int getVectorCount() const { return slices.quarters * layout.getFieldsPerByte(); }
  /// All vectors, ordered so that adjacent ones share the most work.
  SmallVector<int> getVectorOrder() const;

  /// Passes the `requested` vectors of the group at list position `listIndex` to `sink`.
  void unpack(Val listIndex, Val slice, int depth, ArrayRef<int> requested, Sink sink);
  /// Prefetches a later group into the L1 cache, including any lines that the queue dropped.
  void prefetchBeyond(Val listIndex, Val slice, int depth);

  const SliceOrder slices;

private:
  Vals getDigitAddresses(Val listIndex, Val slice, int depth);
  void unpackNarrow(ArrayRef<Val> digits, int quarter, int depth, Sink sink);
  void unpackWide(ArrayRef<Val> digits, int half, int depth, Sink sink);
  Vals joinDigits(ArrayRef<Val> digits);

  Builder &b;
  StreamOp stream;
  PageLayout layout;
  bool wide;
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_CPU_GROUPUNPACKER_H
