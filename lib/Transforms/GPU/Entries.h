// The two ways to wrap a kernel's phases in GPU entry points. docs/kernel-abi.md describes them.
#ifndef READKV_TRANSFORMS_GPU_ENTRIES_H
#define READKV_TRANSFORMS_GPU_ENTRIES_H

#include "Support/Phases.h"

namespace mlir::readkv {

/// For contiguous splits: kernels with a block for each work item or split, and an index kernel.
void buildGridEntries(ArrayRef<func::FuncOp> phases, func::FuncOp splitCounter,
                      LLVM::GlobalOp sharedMemory);

/// For interleaved splits: a kernel for the first of three phases, and a persistent kernel for the
/// `per_split` phase and the last.
void buildPersistentEntries(ArrayRef<func::FuncOp> phases, func::FuncOp splitCounter,
                            LLVM::GlobalOp sharedMemory);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_GPU_ENTRIES_H
