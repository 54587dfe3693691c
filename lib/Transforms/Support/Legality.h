// What is illegal after each lowering of the pipeline.
#ifndef READKV_TRANSFORMS_SUPPORT_LEGALITY_H
#define READKV_TRANSFORMS_SUPPORT_LEGALITY_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::readkv {

/// In pipeline order. The `readkv-verify-lowered-to-*` passes in Passes.td describe each.
enum class Lowering : uint8_t { Tensors, Splits, Lanes, Functions, Upstream };

/// Reports the first op that `lowering` or an earlier one should have removed.
LogicalResult verifyLowering(ModuleOp module, Lowering lowering);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_LEGALITY_H
