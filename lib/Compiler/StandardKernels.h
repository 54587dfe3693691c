#ifndef READKV_COMPILER_STANDARDKERNELS_H
#define READKV_COMPILER_STANDARDKERNELS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/JSON.h"

namespace mlir::readkv {

/// A request's "kernel".
struct KernelSpec {
  std::string name, dtype = "f32", reader = "adaptive", code = "auto", budget = "split";
  int qHeads = 0, kvHeads = 0, keyDim = 0, valueDim = 0, keyBits = 0, valueBits = 0, queryBlock = 1;
  bool mask = false, slots = false, rope = false, compact = false;
  std::optional<std::string> depthRule;
};

bool fromJSON(const llvm::json::Value &value, KernelSpec &spec, llvm::json::Path path);

/// Builds a function that contains one call op. Returns null after reporting an error.
OwningOpRef<ModuleOp> buildStandardKernel(MLIRContext &context, const KernelSpec &spec);

} // namespace mlir::readkv

#endif // READKV_COMPILER_STANDARDKERNELS_H
