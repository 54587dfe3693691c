#include "GPU/Entries.h"
#include "GPU/GPUBackend.h"
#include "Support/Preconditions.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_BUILDGPUENTRIES
#include "readkv/Transforms/Passes.h.inc"

/// Whether `phases` are one `per_split` phase between two others, with no barrier before the last.
static bool fitsPersistentKernel(ArrayRef<func::FuncOp> phases) {
  return phases.size() == 3 && !isPerSplit(phases[0]) && isPerSplit(phases[1]) &&
         !isPerSplit(phases[2]) && !getPhaseAttr(phases[2]).getAfterSync();
}

namespace {
struct BuildGPUEntries : impl::BuildGPUEntriesBase<BuildGPUEntries> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requirePhaseFunctions(module)) || failed(requireBackend(module, getGPUBackend())))
      return signalPassFailure();
    auto splitCounters = llvm::filter_to_vector(module.getOps<func::FuncOp>(), [](func::FuncOp op) {
      return op->hasAttr(kSplitCounterAttrName);
    });
    SmallVector<func::FuncOp> phases = getPhases(module);
    if (phases.empty() || splitCounters.empty()) {
      emitError(module.getLoc(), "the module has no phases: run --readkv-outline-phases first");
      return signalPassFailure();
    }
    bool isInterleaved = Builder(phases[0]).schedule.isInterleaved();
    if (isInterleaved && !fitsPersistentKernel(phases)) {
      emitError(module.getLoc(),
                "interleaved splits need one per_split phase between two other phases");
      return signalPassFailure();
    }
    auto b = OpBuilder::atBlockBegin(module.getBody());
    auto sharedMemory = LLVM::GlobalOp::create(
        b, module.getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), 0), /*isConstant=*/false,
        LLVM::Linkage::External, "readkv_shared", Attribute(), BufferOp::kAlignment,
        static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
    (isInterleaved ? buildPersistentEntries : buildGridEntries)(phases, splitCounters.front(),
                                                                sharedMemory);
  }
};
} // namespace
} // namespace mlir::readkv
