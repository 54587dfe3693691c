// Checks that several op verifiers share.
#ifndef READKV_LIB_DIALECT_CHECKS_H
#define READKV_LIB_DIALECT_CHECKS_H

#include "readkv/Dialect/ReadKV.h"

namespace mlir::readkv {

inline LogicalResult checkRange(Operation *op, StringRef name, int64_t value, int64_t low,
                                int64_t high) {
  if (low <= value && value <= high)
    return success();
  return op->emitOpError() << "expects " << name << " from " << low << " to " << high
                           << ", but got " << value;
}

/// Checks that `op` is in a `readkv.rows` whose work items can form budget groups.
inline LogicalResult checkBudgetGroup(Operation *op) {
  if (auto rowsOp = op->getParentOfType<RowsOp>(); rowsOp && rowsOp.getBudgetGroupSize())
    return success();
  return op->emitOpError()
         << "uses a budget group, so the last size of readkv.rows must be a constant up to "
         << kMaxBudgetGroupSize;
}

/// Checks the `code` and `from` attributes of an allocation.
template <typename Op>
LogicalResult checkInitialDepth(Op op) {
  if (op.getFrom() >= static_cast<unsigned>(op.getCode().getBits()))
    return op.emitOpError() << "expects 'from' to be less than the code's "
                            << op.getCode().getBits() << " bits, but got " << op.getFrom();
  if (op.getCode().getKind() == CodeKind::Uniform && op.getFrom() % 2 != 0)
    return op.emitOpError() << "must start at a whole digit of the uniform code, but starts at "
                            << op.getFrom() << " bits";
  return success();
}

/// Checks the `code`, `from` and `pooled` attributes of an allocation.
template <typename Op>
LogicalResult checkAllocation(Op op) {
  return success(succeeded(checkInitialDepth(op)) &&
                 (!op.getPooled() || succeeded(checkBudgetGroup(op))));
}

/// Checks that `weights` has one row for each of a group's query heads.
inline LogicalResult checkWeightRows(Operation *op, RankedTensorType weights) {
  if (int64_t heads = weights.getDimSize(0); heads >= 1 && heads <= kMaxGroupSize)
    return success();
  return op->emitOpError() << "expects weights for 1 to " << kMaxGroupSize << " heads, but got "
                           << weights;
}

} // namespace mlir::readkv

#endif // READKV_LIB_DIALECT_CHECKS_H
