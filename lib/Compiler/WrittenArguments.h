#ifndef READKV_COMPILER_WRITTENARGUMENTS_H
#define READKV_COMPILER_WRITTENARGUMENTS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::readkv {

/// The indices of the arrays that the kernel may write. `module` has not been lowered.
SmallVector<unsigned> findWrittenArguments(ModuleOp module);

} // namespace mlir::readkv

#endif // READKV_COMPILER_WRITTENARGUMENTS_H
