#include "GPU/DigitPipeline.h"

namespace mlir::readkv {

static constexpr int kHalfSliceBytes = DigitEntries::kSliceBytes / 2;

DigitPipeline::DigitPipeline(Builder &b, MultiplyDigitsOp op)
    : halfCount(PageLayout(op.getCodes()).getDigitBytes() > kHalfSliceBytes ? 2 : 1), b(b), op(op),
      layout(op.getCodes()), bufferCount(std::max(b.schedule.getFetchSteps(), 2)),
      bufferBytes(halfCount * DigitEntries::kStepEntries * kHalfSliceBytes) {
  int warpBytes = bufferCount * bufferBytes;
  memory =
      b.createBuffer(b.schedule.getSubgroups() * warpBytes, b.getI8Type(), MemorySpace::Scratch);
  warpOffset = getThreadId(b) / kWarpSize * warpBytes;
  if (layout.isKeys())
    keyPageOffset = b.load(op.getPageOffsets(), b(op.getFirstPage()));
}

void DigitPipeline::start() const {
  // No load is reordered across a copy, so all loads come first.
  auto sources = llvm::map_to_vector(llvm::seq(bufferCount - 1),
                                     [&](int step) { return findSources(b.i32(step)); });
  b.create<NVVM::SyncWarpOp>(b.i32(-1));
  for (int step = 0; step < bufferCount - 1; ++step)
    copyStep(b.i32(step), sources[step]);
}

Val DigitPipeline::getSharedAddress(Val step, Val offset) const {
  return castToAddressSpace(
      NVVM::NVVMMemorySpace::Shared,
      b.getPointer(memory, warpOffset + offset + step % bufferCount * bufferBytes));
}

/// A lane copies `halfCount` half rows of each step. A step past the end repeats the last one.
Vals DigitPipeline::findSources(Val step) const {
  DigitEntries format(layout);
  Val row = getLaneId(b) / halfCount, position = getItemOfRow(row, 8);
  Val first = b(op.getFirstEntry()) + position +
              min(step, b(op.getStepCount()) - 1) * DigitEntries::kStepEntries;
  Vals sources;
  for (int copy = 0; copy < halfCount; ++copy) {
    Val entry = b.load(op.getEntries(), first + copy * (kWarpSize / halfCount / 4));
    Val page = keyPageOffset ? keyPageOffset
                             : b.load(op.getPageOffsets(),
                                      b(op.getFirstPage()) + format.getItem(entry) / layout.items);
    sources.push_back(page +
                      format.getIndexInPage(entry).to(b.getI64Type()) * layout.getDigitBytes());
  }
  return sources;
}

void DigitPipeline::copyStep(Val step, ArrayRef<Val> sources) const {
  int copyBytes = std::gcd(layout.getDigitBytes(), kHalfSliceBytes);
  Val row = getLaneId(b) / halfCount, half = getLaneId(b) % halfCount;
  Val destination = b.make<LLVM::PtrToIntOp>(
      b.getI32Type(),
      getSharedAddress(step, getSwizzledOffset(DigitEntries::kStepEntries, row, half)));
  // LLVM would sink the loads of `sources` into a branch, so the copies are predicated.
  Val isInList = step < b(op.getStepCount());
  for (auto [copy, digit] : llvm::enumerate(sources)) {
    size_t firstRow = copy * kWarpSize / halfCount;
    for (int byte = 0; byte < kHalfSliceBytes; byte += copyBytes) {
      Val inDigit = min((2 * b(op.getSlice()) + half) * kHalfSliceBytes + byte,
                        layout.getDigitBytes() - copyBytes);
      Val source = b.getPointer(op.getPagePool(), inDigit.to(b.getI64Type()) + digit);
      copyAsyncIf(isInList, destination, firstRow * kHalfSliceBytes + byte,
                  castToAddressSpace(NVVM::NVVMMemorySpace::Global, source), std::nullopt,
                  copyBytes);
    }
  }
  b.create<NVVM::CpAsyncCommitGroupOp>();
}

SmallVector<Vals> DigitPipeline::takeStep(Val step, ArrayRef<Val> sources) const {
  b.create<NVVM::CpAsyncWaitGroupOp>(bufferCount - 2);
  b.create<NVVM::SyncWarpOp>(b.i32(-1));
  SmallVector<Vals> halves;
  for (int half = 0; half < halfCount; ++half)
    halves.push_back(loadTransposedMatrices(
        getSharedAddress(step, getSwizzledOffset(DigitEntries::kStepEntries, getLaneId(b), half))));
  copyStep(step + (bufferCount - 1), sources);
  constexpr int kEvenBytes = 0x6420, kOddBytes = 0x7531;
  for (Vals &words : halves)
    words = {permuteBytes(b, words[0], words[1], kEvenBytes),
             permuteBytes(b, words[0], words[1], kOddBytes),
             permuteBytes(b, words[2], words[3], kEvenBytes),
             permuteBytes(b, words[2], words[3], kOddBytes)};
  return halves;
}

} // namespace mlir::readkv
