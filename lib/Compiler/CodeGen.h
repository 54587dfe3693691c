#ifndef READKV_COMPILER_CODEGEN_H
#define READKV_COMPILER_CODEGEN_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::readkv {

enum class Output {
  LLVM,     ///< Optimized LLVM IR, as text.
  Assembly, ///< PTX, or the host's assembly.
  Object,   ///< For the host.
};

/// Adds the translations of the builtin and LLVM dialects to LLVM IR.
void registerTranslations(DialectRegistry &registry);

/// Runs LLVM on a module that the pipeline has lowered.
FailureOr<std::string> generateCode(ModuleOp module, Output output);

/// An object file for each group of entry points. The groups are compiled in parallel.
FailureOr<SmallVector<std::string>> generateObjects(ModuleOp module,
                                                    ArrayRef<ArrayRef<StringRef>> groups);

/// LLVM recurses deeply, and the caller's thread may have a small stack.
constexpr unsigned kStackBytes = 64 << 20;

} // namespace mlir::readkv

#endif // READKV_COMPILER_CODEGEN_H
