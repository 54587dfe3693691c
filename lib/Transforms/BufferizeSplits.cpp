#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/Tiles.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_BUFFERIZESPLITS
#include "readkv/Transforms/Passes.h.inc"

static Value getBuffer(Value tensor) {
  return tensor.getDefiningOp<UnrealizedConversionCastOp>().getOperand(0);
}

static Value castToTensor(Builder &b, Type type, Value buffer) {
  return b.create<UnrealizedConversionCastOp>(type, buffer).getResult(0);
}

static void bufferizeResults(Builder &b, SplitsOp op) {
  Operation *yield = op.getBody()->getTerminator();
  SmallVector<Value> stacks;
  for (auto [tile, type] : llvm::zip(yield->getOperands(), op.getResultTypes()))
    stacks.push_back(
        castToTensor(b, type, hoistFromSplits(getBuffer(tile).getDefiningOp<BufferOp>())));
  yield->setOperands({});
  b.create<SplitsOp>(TypeRange()).getRegion().takeBody(op.getRegion());
  replaceOp(op, stacks);
}

static void bufferizeSplitSlice(Builder &b, SplitSliceOp op) {
  if (!isa<TensorType>(op.getType()))
    return;
  Value stacked = getBuffer(op.getStacked());
  replaceOp(op, castToTensor(b, op.getType(), b.make<SplitSliceOp>(stacked.getType(), stacked)));
}

static void forwardBuffer(Builder & /*b*/, UnrealizedConversionCastOp op) {
  if (llvm::any_of(op.getOperandTypes(), llvm::IsaPred<TensorType>))
    replaceOp(op, getBuffer(op.getOperand(0)));
}

static void eraseTensor(Builder & /*b*/, UnrealizedConversionCastOp op) {
  if (op.use_empty())
    op.erase();
}

/// Tensors may remain only as casts of buffers, and as the stacks and slices of those.
static LogicalResult checkExpanded(Operation *op) {
  if (!hasType(op, llvm::IsaPred<TensorType>))
    return success();
  bool isCast = isa<UnrealizedConversionCastOp>(op) && op->getNumOperands() == 1 &&
                op->getNumResults() == 1 && hasType(op, llvm::IsaPred<MemRefType>);
  if (!isCast && !isa<SplitsOp, SplitSliceOp>(op) &&
      !(isa<YieldOp>(op) && isa<SplitsOp>(op->getParentOp())))
    return op->emitOpError("must be expanded before --readkv-bufferize-splits");
  for (Value operand : op->getOperands()) {
    if (isa<TensorType>(operand.getType()) && isa<BlockArgument>(operand))
      return op->emitOpError("uses a tensor that has no buffer");
    if (!isa<YieldOp>(op))
      continue;
    auto buffer = operand.getDefiningOp<UnrealizedConversionCastOp>()
                      ? getBuffer(operand).getDefiningOp<BufferOp>()
                      : nullptr;
    if (!buffer || buffer->getParentOp() != op->getParentOp())
      return op->emitOpError(
          "expects each operand to be a cast of a readkv.buffer in the same block");
  }
  return success();
}

namespace {
struct BufferizeSplits : impl::BufferizeSplitsBase<BufferizeSplits> {
  void runOnOperation() override {
    if (failed(walkUntilFailure(getOperation(), checkExpanded)))
      return signalPassFailure();
    rewriteEach(getOperation(), bufferizeResults);
    rewriteEach(getOperation(), bufferizeSplitSlice);
    rewriteEach(getOperation(), forwardBuffer);
    rewriteEach(getOperation(), eraseTensor);
  }
};
} // namespace
} // namespace mlir::readkv
