#ifndef READKV_COMPILER_LAUNCHDATA_H
#define READKV_COMPILER_LAUNCHDATA_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/JSON.h"

namespace mlir::readkv {

/// The launch data of docs/kernel-abi.md, from the attributes of a module that has been lowered.
llvm::json::Value serializeLaunchData(ModuleOp module);

} // namespace mlir::readkv

#endif // READKV_COMPILER_LAUNCHDATA_H
