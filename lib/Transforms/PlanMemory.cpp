#include "Support/Phases.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/Tiles.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_PLANMEMORY
#include "readkv/Transforms/Passes.h.inc"

namespace {

/// The interval from a buffer's first use to its last, counted in the barriers of
/// `readkv.subgroup_for` ops.
struct Lifetime {
  BufferOp buffer;
  int first, last;
  int64_t offset = 0;
};

} // namespace

static SmallVector<Lifetime> findLifetimes(PhaseOp phase) {
  llvm::MapVector<BufferOp, Lifetime> lifetimes;
  int barrierCount = 0;
  DenseMap<Operation *, int> loopStarts;
  DenseMap<Operation *, SmallVector<BufferOp>> usedBeforeBranch;
  bool hasSeveralSubgroups = Builder(phase).schedule.getSubgroups() > 1;
  phase.walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions() && isa<scf::ForOp>(op))
      loopStarts[op] = barrierCount;
    if (stage.isBeforeAllRegions() && isa<scf::IfOp>(op) && hasSeveralSubgroups)
      for (auto &[buffer, lifetime] : lifetimes)
        if (lifetime.first <= lifetime.last && lifetime.last == barrierCount)
          usedBeforeBranch[op].push_back(buffer);
    if (!stage.isAfterAllRegions())
      return;
    // A branch may skip its barriers, so another subgroup may still be at a use before the branch.
    for (BufferOp buffer : usedBeforeBranch.lookup(op))
      lifetimes[buffer].last = barrierCount;
    // If a loop contains a barrier, the outer buffers that it uses are live for all its iterations.
    if (auto start = loopStarts.find(op); start != loopStarts.end() && start->second < barrierCount)
      for (auto &[buffer, lifetime] : lifetimes)
        if (lifetime.last >= start->second && !op->isAncestor(buffer))
          lifetime.first = std::min(lifetime.first, start->second), lifetime.last = barrierCount;
    if (auto buffer = dyn_cast<BufferOp>(op))
      lifetimes[buffer] = {buffer, std::numeric_limits<int>::max(), barrierCount};
    for (Value operand : op->getOperands())
      if (auto *found = lifetimes.find(operand.getDefiningOp<BufferOp>());
          found != lifetimes.end()) {
        found->second.first = std::min(found->second.first, barrierCount);
        found->second.last = barrierCount;
      }
    barrierCount += isa<SubgroupForOp>(op);
  });
  return llvm::to_vector(llvm::make_second_range(lifetimes));
}

/// Assigns each buffer, in order, the lowest offset that no live buffer occupies. Returns the bytes
/// used.
static int64_t assignOffsets(MutableArrayRef<Lifetime> buffers) {
  int64_t total = 0;
  for (auto [index, buffer] : llvm::enumerate(buffers)) {
    SmallVector<std::pair<int64_t, int64_t>> occupied;
    for (Lifetime &other : buffers.take_front(index))
      if (other.first <= buffer.last && buffer.first <= other.last)
        occupied.emplace_back(other.offset, other.offset + other.buffer.getByteSize());
    llvm::sort(occupied);
    buffer.offset = 0;
    for (auto [begin, end] : occupied)
      if (begin < buffer.offset + buffer.buffer.getByteSize())
        buffer.offset = std::max(buffer.offset, end);
    total = std::max(total, buffer.offset + buffer.buffer.getByteSize());
  }
  return total;
}

static void moveToWorkspace(PhaseOp phase, BufferOp buffer) {
  if (phase.getPerSplit())
    buffer = hoistFromSplits(buffer);
  else
    buffer->moveBefore(phase);
  setMemorySpace(buffer, MemorySpace::Workspace);
}

static LogicalResult planScratch(PhaseOp phase, int64_t limit) {
  SmallVector<Lifetime> buffers = findLifetimes(phase);
  std::ranges::stable_sort(buffers, std::greater(),
                           [](Lifetime l) { return l.buffer.getByteSize(); });
  while (assignOffsets(buffers) > limit) {
    auto *largest = llvm::find_if(
        buffers, [](Lifetime l) { return l.buffer.getSpace() != MemorySpace::Scratch; });
    if (largest == buffers.end())
      return phase.emitOpError() << "needs more scratch_bytes than " << limit;
    moveToWorkspace(phase, largest->buffer);
    buffers.erase(largest);
  }
  for (Lifetime &lifetime : buffers) {
    setMemorySpace(lifetime.buffer, MemorySpace::Scratch);
    lifetime.buffer.setOffset(lifetime.offset);
  }
  return success();
}

static LogicalResult planMemory(RowsOp rowsOp) {
  for (PhaseOp phase : rowsOp.getOps<PhaseOp>())
    if (failed(planScratch(phase, rowsOp.getSchedule()->getScratchBytes())))
      return failure();
  int64_t workItemBytes = kWorkspaceHeaderBytes, splitBytes = 0;
  for (BufferOp buffer : rowsOp.getOps<BufferOp>()) {
    int64_t &total = buffer.getPerSplit() ? splitBytes : workItemBytes;
    buffer.setOffset(total);
    total += buffer.getByteSize();
  }
  return success();
}

namespace {
struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    if (failed(requirePhases(getOperation())) ||
        failed(walkUntilFailure(getOperation(), planMemory)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::readkv
