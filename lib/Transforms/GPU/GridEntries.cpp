// Kernels whose grid has a block for each work item, or for each split that a work item may have.
#include "GPU/Entries.h"
#include "GPU/EntryBuilder.h"

namespace mlir::readkv {

namespace {

/// A phase, and optionally the next phase, which the work item's last block runs as an epilogue.
struct Stage {
  func::FuncOp phase, epilogue;
};

class GridKernelBuilder : EntryBuilder {
public:
  GridKernelBuilder(func::FuncOp phase, LLVM::GlobalOp sharedMemory)
      : EntryBuilder(phase, sharedMemory, getBlockThreads(Builder(phase))) {}

  /// If there are several stages, all have epilogues, and the grid has a part for each.
  void build(ArrayRef<Stage> stages, func::FuncOp splitCounter) {
    bool perSplit = isPerSplit(stages[0].phase);
    Val block = b.make<NVVM::BlockIdXOp>(b.getI32Type());
    if (stages.size() > 1)
      block = block % (b.make<NVVM::GridDimXOp>(b.getI32Type()) / stages.size());
    Vals location = b.createMultiIfElse(
        workItemCount > 0, [&] { return locatePacked(block, perSplit); },
        [&] { return locateDense(block, perSplit); });
    context = getContiguousContext(location[kWorkItem], location[kSplit], location[kSplits],
                                   advance(workspace, b.getI8Type(), location[kOffset]), scratch);
    b.createIf(location[kSplit] < location[kSplits], [&] {
      if (stages.size() > 1)
        return runStagesByTicket(stages, splitCounter);
      Val liveSplits = callPhase(b, stages[0].phase, words, context);
      if (!perSplit)
        resetCounters(b(context.workspace));
      if (stages[0].epilogue)
        b.createIf(b(context.split) < liveSplits,
                   [&] { finishSplit(stages[0].epilogue, liveSplits - 1, /*isFinal=*/true); });
    });
    SmallVector<func::FuncOp> phases;
    for (auto [phase, epilogue] : stages) {
      phases.push_back(phase);
      if (epilogue)
        phases.push_back(epilogue);
    }
    markEntry(phases, std::ssize(stages));
  }

private:
  /// A block is idle unless its split is below its work item's number of splits.
  enum { kWorkItem, kSplit, kSplits, kOffset };

  /// Runs `epilogue` if `last` other blocks have arrived before this one.
  void finishSplit(func::FuncOp epilogue, Val last, bool isFinal) {
    Val isLast =
        broadcast(1, [&] { return Vals{arriveAndTestLast(b(context.workspace), last)}; })[0];
    runEpilogue(epilogue, context, isLast, isFinal);
  }

  /// Every work item has workspace for `splits` splits.
  Vals locateDense(Val block, bool perSplit) {
    Val workItem = perSplit ? block / splits : block;
    Val offset = workItem.to(b.getI64Type()) * getWorkItemWorkspaceBytes(splits.to(b.getI64Type()));
    return {first + workItem, perSplit ? block - workItem * splits : b.i32(0), splits, offset};
  }

  /// A launch chunk has the work items whose first workspace index is one of the `workspaceCount`
  /// from `first`.
  Vals locatePacked(Val block, bool perSplit) {
    Val workspaceIndex = first + block, workItem = perSplit ? findWorkItem(workspaceIndex) : block;
    Val start = loadWord(index, workItem), count = loadWord(index, workItem + 1) - start;
    Val offset = (start - first).to(b.getI64Type()) * getWorkItemWorkspaceBytes(b.i64(1));
    return {workItem, perSplit ? workspaceIndex - start : b.i32(0),
            select(isInRange(start - first, workspaceCount), count, 0), offset};
  }

  /// A work item's blocks take tickets for its stages' splits in the order in which they start. A
  /// block therefore waits only for running blocks, under any hardware schedule.
  void runStagesByTicket(ArrayRef<Stage> stages, func::FuncOp splitCounter) {
    Val counters = b(context.workspace);
    Vals assignment = broadcast(2, [&] {
      Val liveSplits = callPhase(b, splitCounter, words, context);
      return b.createMultiIfElse(
          b(context.split) < liveSplits,
          [&] {
            Val ticket = addToWord(1, counters, +kTickets), stage = ticket / liveSplits;
            b.createIf(stage > 0, [&] { awaitArrivals(counters, stage * (liveSplits + 1)); });
            return Vals{stage, ticket % liveSplits};
          },
          [&] { return Vals(2, b.i32(-1)); });
    });
    context.split = assignment[1];
    for (auto [stageIndex, stage] : llvm::enumerate(stages))
      b.createIf(isEqual(assignment[0], stageIndex), [&] {
        Val liveSplits = callPhase(b, stage.phase, words, context);
        finishSplit(stage.epilogue, (liveSplits + 1) * (stageIndex + 1) - 2,
                    stageIndex + 1 == stages.size());
      });
  }

  PhaseContext context;
};

} // namespace

static SmallVector<Stage> findStages(ArrayRef<func::FuncOp> phases) {
  SmallVector<Stage> stages;
  bool countersAreReset = false; // Only a kernel with one block per work item can reset them.
  for (func::FuncOp phase : phases) {
    if (countersAreReset && !isPerSplit(phase) && !getPhaseAttr(phase).getAfterSync() &&
        isPerSplit(stages.back().phase) && !stages.back().epilogue)
      stages.back().epilogue = phase;
    else
      stages.push_back({phase, {}});
    countersAreReset |= !isPerSplit(phase);
  }
  return stages;
}

void buildGridEntries(ArrayRef<func::FuncOp> phases, func::FuncOp splitCounter,
                      LLVM::GlobalOp sharedMemory) {
  EntryBuilder indexKernel(splitCounter, sharedMemory, kWarpSize * kWarpSize);
  indexKernel.buildIndex(splitCounter, indexKernel.b.i32(0), indexKernel.workspaceCount);

  SmallVector<Stage> stages = findStages(phases);
  size_t firstFused = stages.size() - 1; // The stages from this one on share a kernel.
  while (std::cmp_greater_equal(firstFused, indexKernel.b.schedule.getLaunches()) &&
         stages[firstFused].epilogue && stages[firstFused - 1].epilogue)
    --firstFused;
  for (size_t first = 0; first <= firstFused; ++first)
    GridKernelBuilder(stages[first].phase, sharedMemory)
        .build(ArrayRef(stages).slice(first, first < firstFused ? 1 : stages.size() - firstFused),
               splitCounter);
}

} // namespace mlir::readkv
