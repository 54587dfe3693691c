#include "GPU/RingBuffer.h"

#include "GPU/Warp.h"

namespace mlir::readkv {

static constexpr int kHalfBytes = 16, kDigitBytes = kWarpSize * kHalfBytes;

RingBuffer::RingBuffer(Builder &b, StreamOp op, Val slice)
    : b(b), op(op), layout(op.getCodes()), stride(kStepItems * op.getWorkers()),
      bufferBytes(layout.digits * kDigitBytes),
      copyBytes(std::gcd(layout.getDigitBytes(), kHalfBytes)) {
  int warps = b.schedule.getSubgroups();
  bufferCount = std::clamp(b.schedule.getScratchBytes() / 2 / (warps * bufferBytes), 1,
                           b.schedule.getFetchSteps());
  memory = b.createBuffer(warps * bufferCount * bufferBytes, b.getI8Type(), MemorySpace::Scratch);

  Val lane = getLaneId(b), row = lane / 2,
      warpOffset = getThreadId(b) / kWarpSize * (bufferCount * bufferBytes);
  writeOffset = warpOffset + getSwizzledOffset(kStepItems, row, lane % 2);
  readOffset = warpOffset + getSwizzledOffset(kStepItems, lane / 16 * 8 + lane % 8, lane / 8 % 2);
  item = getItemOfRow(row, kLaneItems);
  for (int byte = 0; byte < kHalfBytes; byte += copyBytes) {
    Val inDigit =
        min((2 * slice + lane % 2) * kHalfBytes + byte, layout.getDigitBytes() - copyBytes);
    sources.push_back(b(op.getBase()) + inDigit.to(b.getI64Type()));
  }
  for (int digit = 0; digit < layout.digits; ++digit)
    ends.push_back(b.load(op.getBounds(), (layout.digits - digit) * layout.digitBits));

  b.create<NVVM::SyncWarpOp>(b.i32(-1));
  b.createFor(0, bufferCount, 1, [&](Val buffer) {
    copyStep({b(op.getWorker()) * kStepItems + buffer * stride, buffer * bufferBytes}, 0,
             layout.digits);
  });
}

RingBuffer::Cursor RingBuffer::seek(Val position) const {
  Val first = b(op.getWorker()) * kStepItems, steps = ceilDiv(position - first, stride);
  return {first + steps * stride, steps % bufferCount * bufferBytes};
}

RingBuffer::Cursor RingBuffer::advance(Cursor step) const {
  Val bufferOffset = step.bufferOffset + bufferBytes;
  int size = bufferCount * bufferBytes;
  return {step.position + stride, llvm::isPowerOf2_32(size)
                                      ? bufferOffset % size
                                      : select(isEqual(bufferOffset, size), 0, bufferOffset)};
}

Val RingBuffer::getSharedAddress(Val offset) const {
  return castToAddressSpace(NVVM::NVVMMemorySpace::Shared, b.getPointer(memory, offset));
}

void RingBuffer::copyStep(Cursor step, int ahead, int digits) const {
  Val address = b.load(op.getAddresses(), step.position + item + ahead).to(b.getI64Type());
  for (auto [copy, source] : llvm::enumerate(sources)) {
    Val destination =
        b.make<LLVM::PtrToIntOp>(b.getI32Type(), getSharedAddress(writeOffset + step.bufferOffset));
    Val sourceAddress = castToAddressSpace(NVVM::NVVMMemorySpace::Global,
                                           b.getPointer(op.getPagePool(), source + address));
    for (int digit = 0; digit < digits; ++digit)
      copyAsyncIf(step.position < ends[digit] - ahead, destination,
                  digit * kDigitBytes + copy * copyBytes, sourceAddress,
                  layout.getDigitOffset(digit), copyBytes);
  }
  b.create<NVVM::CpAsyncCommitGroupOp>();
}

RingBuffer::Step RingBuffer::takeStep(Cursor step, int digits) const {
  b.create<NVVM::CpAsyncWaitGroupOp>(bufferCount - 1);
  b.create<NVVM::SyncWarpOp>(b.i32(-1));
  Step words;
  for (int digit = 0; digit < digits; ++digit) {
    Vals matrices = loadTransposedMatrices(
        getSharedAddress(readOffset + step.bufferOffset + digit * kDigitBytes));
    for (int64_t matrix = 0; matrix < 4; ++matrix)
      words[matrix / 2][matrix % 2].push_back(matrices[matrix]);
  }
  b.create<NVVM::SyncWarpOp>(b.i32(-1));
  copyStep(step, bufferCount * stride, digits);
  return words;
}

} // namespace mlir::readkv
