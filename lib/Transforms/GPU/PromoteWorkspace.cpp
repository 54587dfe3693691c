#include "GPU/GPUBackend.h"
#include "Support/Phases.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_PROMOTEWORKSPACE
#include "readkv/Transforms/Passes.h.inc"

namespace {

/// One phase's uses of a work item's buffer, or of its slice of a `per_split` buffer.
struct Access {
  /// A loop with a dynamic job count may not run at all, so its reads do not justify a copy.
  bool hasRead() const {
    return llvm::any_of(uses, [](OpOperand *use) {
      Operation *user = use->getOwner();
      auto jobs = user->getParentOfType<SubgroupForOp>();
      return !isa<memref::StoreOp, vector::StoreOp, vector::MaskedStoreOp, vector::ScatterOp>(
                 user) &&
             (!jobs || getConstantIntValue(jobs.getCount()));
    });
  }

  BufferOp buffer;
  SmallVector<OpOperand *> uses;
};

} // namespace

static SmallVector<Access> findAccesses(PhaseOp phase) {
  llvm::MapVector<BufferOp, Access> accesses;
  phase.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands()) {
      auto slice = use.get().getDefiningOp<SplitSliceOp>();
      auto buffer = (slice ? slice.getStacked() : use.get()).getDefiningOp<BufferOp>();
      if (!buffer || isa<SplitSliceOp>(op) || buffer.getSpace() != MemorySpace::Workspace)
        continue;
      Access &access = accesses.try_emplace(buffer, buffer).first->second;
      if (!isa<BudgetGroupBufferOp>(op) && buffer.getPerSplit() == bool(slice))
        access.uses.push_back(&use);
    }
  });
  return llvm::to_vector(llvm::make_second_range(accesses));
}

/// Gives each access a scratch buffer, which is copied in at the start of the phase or out at its
/// end.
static void promoteBuffers(PhaseOp phase, ArrayRef<Access> accesses, bool toScratch) {
  if (accesses.empty())
    return;
  Builder b(&phase.getBody()->front());
  SmallVector<Value> scratchBuffers;
  for (Access access : accesses) {
    Val scratchBuffer = b.createBuffer(access.buffer.getSize(), getElementTypeOrSelf(access.buffer),
                                       MemorySpace::Scratch);
    for (OpOperand *use : access.uses)
      use->set(scratchBuffer);
    setMemorySpace(scratchBuffer, MemorySpace::Scratch);
    scratchBuffers.push_back(scratchBuffer);
  }
  if (!toScratch)
    b.setInsertionPointToEnd(phase.getBody());
  b.createSubgroupFor(b.schedule.getSubgroups(), [&](Val) {
    for (auto [access, scratchBuffer] : llvm::zip_equal(accesses, scratchBuffers)) {
      BufferOp buffer = access.buffer;
      Value workspaceBuffer =
          buffer.getPerSplit() ? b.make<SplitSliceOp>(buffer.getType(), buffer) : b(buffer);
      b.create<CopyOp>(workspaceBuffer, scratchBuffer, buffer.getByteSize(), toScratch);
    }
  });
}

static void promotePhases(Builder &b, RowsOp rowsOp) {
  auto phases = llvm::to_vector(rowsOp.getOps<PhaseOp>());
  auto accessesByPhase = llvm::map_to_vector(phases, findAccesses);
  // The first phase that uses a buffer writes it, and later phases only read it.
  DenseMap<BufferOp, std::pair<size_t, size_t>> phaseRanges;
  for (auto [phaseIndex, accesses] : llvm::enumerate(accessesByPhase))
    for (const Access &access : accesses)
      phaseRanges.try_emplace(access.buffer, phaseIndex, phaseIndex).first->second.second =
          phaseIndex;

  for (auto [phaseIndex, phase, accesses] : llvm::enumerate(phases, accessesByPhase)) {
    std::ranges::stable_sort(accesses, {},
                             [](Access access) { return access.buffer.getByteSize(); });
    SmallVector<Access> inputs, outputs;
    int64_t availableBytes = b.schedule.getScratchBytes() / 4; // The ring buffer may take half.
    for (Access &access : accesses) {
      auto [first, last] = phaseRanges.at(access.buffer);
      if (first == last || !access.hasRead() || access.buffer.getByteSize() > availableBytes)
        continue;
      availableBytes -= access.buffer.getByteSize();
      (first < phaseIndex ? inputs : outputs).push_back(access);
    }
    promoteBuffers(phase, inputs, /*toScratch=*/true);
    promoteBuffers(phase, outputs, /*toScratch=*/false);
  }
}

namespace {
struct PromoteWorkspace : impl::PromoteWorkspaceBase<PromoteWorkspace> {
  void runOnOperation() override {
    if (failed(requirePhases(getOperation())) ||
        failed(requireBackend(getOperation(), getGPUBackend())))
      return signalPassFailure();
    rewriteEach(getOperation(), promotePhases);
  }
};
} // namespace
} // namespace mlir::readkv
