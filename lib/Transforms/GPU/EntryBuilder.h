#ifndef READKV_TRANSFORMS_GPU_ENTRYBUILDER_H
#define READKV_TRANSFORMS_GPU_ENTRYBUILDER_H

#include "GPU/Warp.h"
#include "Support/Phases.h"

namespace mlir::readkv {

/// Builds a kernel with the signature of docs/kernel-abi.md, and the synchronization between its
/// phases.
class EntryBuilder {
public:
  /// The kernel takes the name of `phase`.
  EntryBuilder(func::FuncOp phase, LLVM::GlobalOp sharedMemory, int threads);

  /// Marks the kernel as one that the runtime launches for `phases`.
  void markEntry(ArrayRef<func::FuncOp> phases, int64_t stages = 1);

  /// The first words of a work item's workspace count its finished blocks and its started blocks.
  enum Counter { kArrivals, kTickets };

  Val advance(Val address, Type element, Operand count);
  Val loadWord(Val array, Operand index);
  void storeWord(Operand value, Val array, Operand index);
  /// Atomically adds `amount`, and returns the previous value.
  Val addToWord(int amount, Val array, Operand index);

  void runInOneThread(function_ref<void()> body) { b.createIf(isEqual(getThreadId(b), 0), body); }
  /// Computes `count` integers in one thread, and broadcasts them to the block.
  Vals broadcast(int count, function_ref<Vals()> compute);
  /// The two halves of a broadcast: single threads publish integers, and the block receives all.
  void publish(int firstPosition, ArrayRef<Val> values);
  Vals receive(int count);

  /// Fills `index` with the first split of each of `workItemCount` work items from `firstWorkItem`,
  /// followed by the total, which is limited to `maxTotal`.
  void buildIndex(func::FuncOp splitCounter, Val firstWorkItem, Val maxTotal);
  /// The work item in `index` that owns the split `globalSplit`. The lanes of a warp search
  /// together.
  Val findWorkItem(Val globalSplit);

  void resetCounters(Val workItemWorkspace);
  /// In one thread, increments the arrival count. Returns 1 if it was `last`, and otherwise 0.
  Val arriveAndTestLast(Val workItemWorkspace, Val last);
  /// In one thread, waits until there have been `count` arrivals.
  void awaitArrivals(Val workItemWorkspace, Val count);
  /// Runs `epilogue` if `isLast` is 1. A final epilogue resets
  /// the counters, and any other counts as an additional arrival.
  void runEpilogue(func::FuncOp epilogue, const PhaseContext &context, Val isLast, bool isFinal);

  Builder b;
  ValueRange words;
  Val workspace, first, splits, index, workItemCount, workspaceCount, scratch;

private:
  Val arrive(Val workItemWorkspace);

  LLVM::LLVMFuncOp function;
  int threads;
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_GPU_ENTRYBUILDER_H
