#ifndef READKV_TRANSFORMS_PASSES_H
#define READKV_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::readkv {

#define GEN_PASS_DECL
#include "readkv/Transforms/Passes.h.inc"

/// Adds the passes that lower a kernel from the readkv dialect to the LLVM dialect.
void buildPipeline(OpPassManager &passes, const SetTargetOptions &device,
                   const SelectScheduleOptions &schedule);

/// Registers the passes and `--readkv-pipeline`.
void registerPasses();

/// Adds the dialects that kernels and their lowerings use.
void registerDialects(DialectRegistry &registry);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_PASSES_H
