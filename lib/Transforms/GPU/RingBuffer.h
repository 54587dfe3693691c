#ifndef READKV_TRANSFORMS_GPU_RINGBUFFER_H
#define READKV_TRANSFORMS_GPU_RINGBUFFER_H

#include "Support/Builder.h"
#include "readkv/Dialect/PageLayout.h"

namespace mlir::readkv {

/// A ring buffer in shared memory, into which a warp copies its next steps of a `readkv.stream`, so
/// that loads overlap dequantization. A step buffer holds one sector of each digit of 16 items.
class RingBuffer {
public:
  static constexpr int kStepItems = 16, kLaneItems = 4;

  /// Starts to copy the first steps of one slice.
  RingBuffer(Builder &b, StreamOp op, Val slice);

  /// A step's position in the list, and the offset of its buffer.
  struct Cursor {
    Val position, bufferOffset;
  };
  /// The warp's first step at or after `position`.
  Cursor seek(Val position) const;
  Cursor advance(Cursor step) const;

  /// Lane `4 g + s` gets, as `[pair][half][digit]`, a word with two bytes of item `4 s + 2 pair`
  /// and then two of the next item: those from `16 half + 2 g` in the sector.
  using Step = std::array<std::array<Vals, 2>, 2>;
  /// Waits for a step, reads it, and reuses its buffer for a later step, which has at most
  /// `digits` digits.
  Step takeStep(Cursor step, int digits) const;

private:
  /// Copies the step `ahead` positions after `step`, if it exists, into the buffer of `step`.
  void copyStep(Cursor step, int ahead, int digits) const;
  Val getSharedAddress(Val offset) const;

  Builder &b;
  mutable StreamOp op; // Its accessors are not const.
  PageLayout layout;
  int stride, bufferBytes, copyBytes, bufferCount;
  Val memory, writeOffset, readOffset, item;
  Vals sources; ///< Offsets in the page pool, for each of this lane's copies of a digit.
  Vals ends;    ///< The list positions before `ends[k]` need digit k.
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_GPU_RINGBUFFER_H
