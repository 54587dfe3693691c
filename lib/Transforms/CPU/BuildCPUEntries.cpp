#include "CPU/CPUBackend.h"
#include "Support/Phases.h"
#include "Support/Preconditions.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_BUILDCPUENTRIES
#include "readkv/Transforms/Passes.h.inc"

static void buildEntry(func::FuncOp phase) {
  Builder b(phase);
  Type pointer = LLVM::LLVMPointerType::get(b.getContext()), i32 = b.getI32Type();
  LLVM::LLVMFuncOp entry = beginEntry(b, phase, {pointer, i32, i32, i32, pointer, pointer});
  auto arguments = entry.getArguments();
  SmallVector<Value> words;
  for (auto [index, type] : llvm::enumerate(getWordTypes(phase))) {
    Value address = b.create<LLVM::GEPOp>(pointer, b.getI64Type(), arguments[0],
                                          ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(index)});
    words.push_back(b.create<LLVM::LoadOp>(type, address));
  }
  callPhase(b, phase, words,
            getContiguousContext(b(arguments[1]), b(arguments[2]), b(arguments[3]), b(arguments[4]),
                                 b(arguments[5])));
  PhaseAttr description = getPhaseAttr(phase);
  entry->setAttr(kEntryAttrName, EntryAttr::get(b.getContext(), description.getPerSplit(),
                                                description.getScratchBytes(), /*stages=*/1));
}

namespace {
struct BuildCPUEntries : impl::BuildCPUEntriesBase<BuildCPUEntries> {
  void runOnOperation() override {
    if (failed(requirePhaseFunctions(getOperation())) ||
        failed(requireBackend(getOperation(), getCPUBackend())))
      return signalPassFailure();
    for (func::FuncOp phase : getPhases(getOperation()))
      buildEntry(phase);
  }
};
} // namespace
} // namespace mlir::readkv
