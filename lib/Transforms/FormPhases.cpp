#include "Support/Builder.h"
#include "Support/Footprint.h"
#include "Support/Legality.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_FORMPHASES
#include "readkv/Transforms/Passes.h.inc"

static bool hasJobs(Operation *root) {
  return root->walk([](SubgroupForOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

static PhaseOp findPhase(Value value) {
  return value.getParentRegion()->getParentOfType<PhaseOp>();
}

static bool belongsInPhase(Operation *op) {
  return hasJobs(op) || llvm::any_of(collectInputs(op), [](Value input) {
           return input.getDefiningOp<BufferOp>() || findPhase(input);
         });
}

/// Returns the scalar ops that read an argument that `rowsOp` writes, which must keep their order
/// with the writes. Every subgroup repeats such an op, so a barrier is added after it.
static DenseSet<Operation *> orderScalarReads(Builder &b, RowsOp rowsOp) {
  DenseSet<Value> written = computeFootprint(rowsOp).writes;
  auto isWrittenArgument = [&](Value memory) {
    return isa<BlockArgument>(memory) && written.contains(memory);
  };
  DenseSet<Operation *> reads;
  for (Operation &op : llvm::make_early_inc_range(*rowsOp.getBody()))
    if (!hasJobs(&op) && llvm::any_of(computeFootprint(&op).reads, isWrittenArgument)) {
      reads.insert(&op);
      b.setInsertionPointAfter(&op);
      b.createSubgroupFor(0, [](Val) {});
    }
  return reads;
}

static void groupIntoPhases(Builder &b, RowsOp rowsOp) {
  DenseSet<Operation *> orderedReads = orderScalarReads(b, rowsOp);
  PhaseOp current;
  bool afterSync = false;
  for (Operation &op : llvm::make_early_inc_range(*rowsOp.getBody())) {
    b.setInsertionPoint(&op);
    if (auto splits = dyn_cast<SplitsOp>(op)) {
      splits.getBody()->getTerminator()->erase();
      b.create<PhaseOp>(/*perSplit=*/true, std::exchange(afterSync, false))
          .getRegion()
          .takeBody(splits.getRegion());
    }
    if (isa<SplitsOp, BudgetGroupBarrierOp>(op)) {
      afterSync = isa<BudgetGroupBarrierOp>(op);
      current = nullptr;
      op.erase();
    } else if (belongsInPhase(&op) || orderedReads.contains(&op)) {
      if (!current) {
        current = b.create<PhaseOp>(/*perSplit=*/false, std::exchange(afterSync, false));
        current.getRegion().emplaceBlock();
      }
      op.moveBefore(current.getBody(), current.getBody()->end());
    } else if (current) {
      op.moveBefore(current);
    }
  }
}

/// Clones the values from earlier phases that `user` needs before it, and redirects its uses to the
/// clones.
static void rematerializeInputs(Operation *user, IRMapping &clones) {
  for (Value input : collectInputs(user)) {
    PhaseOp owner = findPhase(input);
    if (!owner || owner->isAncestor(user))
      continue;
    if (!clones.contains(input))
      rematerializeInputs(OpBuilder(user).clone(*input.getDefiningOp(), clones), clones);
    input.replaceUsesWithIf(clones.lookup(input),
                            [&](OpOperand &use) { return user->isAncestor(use.getOwner()); });
  }
}

static void assignBuffer(BufferOp buffer) {
  SetVector<PhaseOp> phases;
  for (Operation *user : buffer->getUsers())
    phases.insert(user->getParentOfType<PhaseOp>());
  if (phases.empty())
    buffer.erase();
  else if (phases.size() > 1 || buffer.getPerSplit())
    setMemorySpace(buffer, MemorySpace::Workspace);
  else
    buffer->moveBefore(&PhaseOp(phases.front()).getBody()->front());
}

static void formPhases(Builder &b, RowsOp rowsOp) {
  groupIntoPhases(b, rowsOp);
  auto phases = llvm::to_vector(rowsOp.getOps<PhaseOp>());
  for (PhaseOp phase : phases) {
    IRMapping clones;
    for (Operation &op : llvm::make_early_inc_range(*phase.getBody()))
      rematerializeInputs(&op, clones);
  }
  for (PhaseOp phase : phases)
    if (!hasJobs(phase) && !phase.getAfterSync() && wouldOpBeTriviallyDead(phase))
      phase.erase();
  auto buffers = llvm::to_vector(rowsOp.getOps<BufferOp>());
  for (BufferOp buffer : llvm::reverse(buffers))
    assignBuffer(buffer);
}

static LogicalResult checkUnphased(RowsOp rowsOp) {
  if (!rowsOp.getOps<PhaseOp>().empty())
    return rowsOp.emitOpError("already has phases");
  for (SplitsOp splits : rowsOp.getOps<SplitsOp>())
    if (splits.getNumResults() != 0)
      return splits.emitOpError("has results: run --readkv-bufferize-splits first");
  return success();
}

namespace {
struct FormPhases : impl::FormPhasesBase<FormPhases> {
  void runOnOperation() override {
    if (failed(walkUntilFailure(getOperation(), checkUnphased)) ||
        failed(verifyLowering(getOperation(), Lowering::Lanes)))
      return signalPassFailure();
    if (!hasJobs(getOperation())) {
      emitError(getOperation().getLoc(),
                "the kernel has no effect: it needs a readkv.store or readkv.write");
      return signalPassFailure();
    }
    rewriteEach(getOperation(), formPhases);
  }
};
} // namespace
} // namespace mlir::readkv
