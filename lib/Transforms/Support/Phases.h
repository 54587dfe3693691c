// The functions that `readkv-outline-phases` creates, and the calls to them from entry points.
#ifndef READKV_TRANSFORMS_SUPPORT_PHASES_H
#define READKV_TRANSFORMS_SUPPORT_PHASES_H

#include "Support/Builder.h"

namespace mlir::readkv {

/// The arguments of a phase's function that follow the kernel's arguments. The function returns the
/// number of splits in the work item's span.
struct PhaseContext {
  static constexpr int kIntegerCount = 4, kMemoryCount = 3, kCount = kIntegerCount + kMemoryCount;
  Value workItem, split;
  /// `splitWorkspace` is a ring buffer of `splits` slices, in which split 0 has the slice
  /// `firstSlice`.
  Value splits, firstSlice;
  Value workspace,
      splitWorkspace; ///< For the work item's buffers, and for its `per_split` buffers.
  Value scratch;      ///< Of the block or thread.
};

/// The start of each work item's workspace is reserved for the entry points.
constexpr int64_t kWorkspaceHeaderBytes = BufferOp::kAlignment;

/// Marks a function with the signature of a phase that only returns the number of splits.
constexpr StringLiteral kSplitCounterAttrName = "readkv.counts_splits";

/// Whether the kernel ABI can pass an argument of `type`.
bool isKernelArgumentType(Type type);
/// The type of the functions of a kernel's phases.
FunctionType getPhaseType(FunctionType kernelType);

SmallVector<func::FuncOp> getPhases(ModuleOp module);
inline PhaseAttr getPhaseAttr(Operation *function) {
  return function->getAttrOfType<PhaseAttr>(kPhaseAttrName);
}
inline bool isPerSplit(func::FuncOp phase) { return getPhaseAttr(phase).getPerSplit(); }

/// The types of the 64-bit words that carry the kernel's arguments: pointers, and i64 for the rest.
SmallVector<Type> getWordTypes(func::FuncOp phase);

/// The context of a work item whose splits' workspace directly follows its own.
PhaseContext getContiguousContext(Val workItem, Val split, Val splits, Val workspace, Val scratch);
/// Calls `phase`. The memory fields of `context` are LLVM pointers.
Val callPhase(Builder &b, func::FuncOp phase, ValueRange words, const PhaseContext &context);

/// Creates the entry point for `phase`, with its name, and renames `phase`.
LLVM::LLVMFuncOp beginEntry(Builder &b, func::FuncOp phase, ArrayRef<Type> parameters);

/// The workspace size of a work item with capacity for `splits` splits.
Val getWorkItemWorkspaceBytes(Val splits);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_PHASES_H
