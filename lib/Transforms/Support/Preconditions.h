// Checks that a module is in the state that a pass expects. Each reports an error on failure.
#ifndef READKV_TRANSFORMS_SUPPORT_PRECONDITIONS_H
#define READKV_TRANSFORMS_SUPPORT_PRECONDITIONS_H

#include "Support/Backend.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::readkv {

/// Calls `body` with each op under `root` that has the type of its parameter, until one call fails.
template <typename Body>
LogicalResult walkUntilFailure(Operation *root, Body body) {
  using Op = typename llvm::function_traits<Body>::template arg_t<0>;
  return failure(
      root->walk([&](Op op) { return WalkResult(LogicalResult(body(op))); }).wasInterrupted());
}

/// Whether `predicate` is true for the type of any operand or result of `op`.
inline bool hasType(Operation *op, function_ref<bool(Type)> predicate) {
  return llvm::any_of(op->getOperandTypes(), predicate) ||
         llvm::any_of(op->getResultTypes(), predicate);
}

/// Requires a known target, and no nested modules.
FailureOr<TargetAttr> requireTarget(ModuleOp module);
/// Requires a target of `backend`.
LogicalResult requireBackend(ModuleOp module, const Backend &backend);
/// Requires a target, and for each `readkv.rows` a schedule that the target supports.
LogicalResult requireSchedule(ModuleOp module);
/// Also requires what the expansions need: page layouts, codes that lead back to a `readkv.cache`,
/// and all ops on tokens in `readkv.splits`.
LogicalResult requireTiles(ModuleOp module);
/// Requires a schedule, and that `readkv-form-phases` has run.
LogicalResult requirePhases(ModuleOp module);
/// Requires that `readkv-plan-memory` has run.
LogicalResult requireOffsets(ModuleOp module);
/// Requires that `readkv-describe-launch` has run.
LogicalResult requireLaunchData(ModuleOp module);
/// Also requires that the functions of phases have the signature of `readkv-outline-phases`.
LogicalResult requirePhaseFunctions(ModuleOp module);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_PRECONDITIONS_H
