#include "GPU/GPUBackend.h"
#include "GPU/Warp.h"
#include "Support/Legality.h"
#include "Support/Phases.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_LOWERGPUPRIMITIVES
#include "readkv/Transforms/Passes.h.inc"

/// Written as two ANDs and an OR, this would compile to two instructions.
static void lowerSelectBits(Builder &b, SelectBitsOp op) {
  Value mask = b.i32(op.getMask());
  replaceOp(op, createInlineAsm(b, op.getType(), "lop3.b32 $0, $1, $2, $3, 0xe4;", "=r,r,r,n",
                                {op.getSet(), op.getClear(), mask}));
}

static void lowerCopy(Builder &b, CopyOp op) {
  constexpr int kBytes = 16;
  int64_t stride = kBytes * int64_t{getBlockThreads(b)};
  Type words = VectorType::get(kBytes / 4, b.getI32Type());
  for (int64_t first = 0; std::cmp_less(first, op.getBytes()); first += stride) {
    Val offset = getThreadId(b) * kBytes + first;
    auto getAddress = [&](Value buffer, NVVM::NVVMMemorySpace space) {
      Val start = b.getPointer(buffer, 0);
      return castToAddressSpace(
          space, b.make<LLVM::GEPOp>(start.getType(), b.getI8Type(), start, ValueRange{offset}));
    };
    Val workspaceAddress = getAddress(op.getWorkspace(), NVVM::NVVMMemorySpace::Global),
        scratchAddress = getAddress(op.getScratch(), NVVM::NVVMMemorySpace::Shared);
    b.createIf(offset < op.getBytes(), [&] {
      if (op.getToScratch())
        b.create<NVVM::CpAsyncOp>(scratchAddress, workspaceAddress, kBytes,
                                  NVVM::LoadCacheModifierKind::CG, Value());
      else
        b.create<LLVM::StoreOp>(b.make<LLVM::LoadOp>(words, scratchAddress, kBytes),
                                workspaceAddress, kBytes);
    });
  }
  // Earlier copies have already been lowered, so a job waits once. Its other work overlaps them.
  auto isInbound = [](CopyOp copy) { return copy.getToScratch(); };
  if (isInbound(op) && llvm::count_if(op->getBlock()->getOps<CopyOp>(), isInbound) == 1) {
    Operation *jobEnd = op;
    while (!isa<NVVM::Barrier0Op>(jobEnd) && jobEnd->getNextNode())
      jobEnd = jobEnd->getNextNode();
    b.setInsertionPoint(jobEnd);
    b.create<NVVM::CpAsyncCommitGroupOp>();
    b.create<NVVM::CpAsyncWaitGroupOp>(0);
  }
  op.erase();
}

static void replaceByIntrinsic(Builder &b, Operation *op, StringRef intrinsic) {
  Val input = b(op->getOperand(0));
  auto apply = [&](Value number) -> Value {
    return b.callIntrinsic(intrinsic, b.getF32Type(), number);
  };
  if (!input.getWidth())
    return replaceOp(op, apply(input));
  auto results = llvm::map_to_vector(llvm::seq(input.getWidth()),
                                     [&](int64_t index) { return apply(input[index]); });
  replaceOp(op, b.make<vector::FromElementsOp>(input.getType(), results));
}

static void lowerExp2(Builder &b, math::Exp2Op op) {
  replaceByIntrinsic(b, op, "llvm.nvvm.ex2.approx.ftz");
}
static void lowerLog2(Builder &b, math::Log2Op op) {
  replaceByIntrinsic(b, op, "llvm.nvvm.lg2.approx.ftz.f");
}
static void lowerSqrt(Builder &b, math::SqrtOp op) {
  replaceByIntrinsic(b, op, "llvm.nvvm.sqrt.approx.ftz.f");
}

static LogicalResult checkPerThreadOp(Operation *op) {
  auto isWarpWide = [](Type type) {
    auto vector = dyn_cast<VectorType>(type);
    return vector && vector.getNumElements() >= kWarpSize;
  };
  if (isa<SubgroupForOp>(op) ||
      (isa<math::Exp2Op, math::Log2Op, math::SqrtOp>(op) && hasType(op, isWarpWide)))
    return op->emitOpError("is warp-wide: run --readkv-distribute-to-warps first");
  return success();
}

namespace {
struct LowerGPUPrimitives : impl::LowerGPUPrimitivesBase<LowerGPUPrimitives> {
  void runOnOperation() override {
    if (failed(requireLaunchData(getOperation())) ||
        failed(requireBackend(getOperation(), getGPUBackend())) ||
        failed(verifyLowering(getOperation(), Lowering::Functions)) ||
        failed(walkUntilFailure(getOperation(), checkPerThreadOp)))
      return signalPassFailure();
    rewriteEach(getOperation(), lowerCopy);
    rewriteEach(getOperation(), lowerSelectBits);
    rewriteEach(getOperation(), lowerExp2);
    rewriteEach(getOperation(), lowerLog2);
    rewriteEach(getOperation(), lowerSqrt);
  }
};
} // namespace
} // namespace mlir::readkv
