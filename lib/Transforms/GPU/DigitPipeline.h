#ifndef READKV_TRANSFORMS_GPU_DIGITPIPELINE_H
#define READKV_TRANSFORMS_GPU_DIGITPIPELINE_H

#include "GPU/DigitEntries.h"

namespace mlir::readkv {

/// A ring buffer in shared memory, into which a warp copies the next steps of a
/// `readkv.multiply_digits`. A step buffer holds one slice of 32 digits, in halves of 16 bytes.
class DigitPipeline {
public:
  DigitPipeline(Builder &b, MultiplyDigitsOp op);

  /// Starts to copy the first steps.
  void start() const;
  /// The offsets in the page pool from which `takeStep(step)` copies.
  Vals findSourcesFor(Val step) const { return findSources(step + (bufferCount - 1)); }

  /// Waits for `step`, and starts to copy a later step into the previous step's buffer.
  ///
  /// For each half, lane `4 g + s` gets the left operand of an MMA: bytes `2 g` and `2 g + 1` are
  /// its two rows, and entries `8 s` to `8 s + 7` its columns.
  SmallVector<Vals> takeStep(Val step, ArrayRef<Val> sources) const;

  /// 1 if a digit has at most 16 bytes, and otherwise 2.
  const int halfCount;

private:
  Vals findSources(Val step) const;
  void copyStep(Val step, ArrayRef<Val> sources) const;
  Val getSharedAddress(Val step, Val offset) const;

  Builder &b;
  mutable MultiplyDigitsOp op; // Its accessors are not const.
  PageLayout layout;
  int bufferCount, bufferBytes;
  Val memory, warpOffset;
  Val keyPageOffset; ///< Null for values, whose entries determine their pages.
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_GPU_DIGITPIPELINE_H
