#include "Support/Rewrite.h"

namespace mlir::readkv {

void replaceOp(Operation *op, ArrayRef<Value> results) {
  op->replaceAllUsesWith(results);
  op->erase();
}

void setMemorySpace(Value buffer, std::optional<MemorySpace> space) {
  Attribute attribute = space ? MemorySpaceAttr::get(buffer.getContext(), *space) : nullptr;
  buffer.setType(MemRefType(
      MemRefType::Builder(cast<MemRefType>(buffer.getType())).setMemorySpace(attribute)));
  for (Operation *user : buffer.getUsers())
    if (isa<SplitSliceOp, BudgetGroupBufferOp, memref::ViewOp>(user))
      setMemorySpace(user->getResult(0), space);
}

void inlineBlock(Builder &b, Block &block) {
  b.getInsertionBlock()->getOperations().splice(b.getInsertionPoint(), block.getOperations());
}

void inlineJob(Builder &b, SubgroupForOp op, Val job) {
  op.getBody()->getArgument(0).replaceAllUsesWith(job);
  inlineBlock(b, *op.getBody());
}

SetVector<Value> collectInputs(Operation *op) {
  SetVector<Value> inputs;
  op->walk<WalkOrder::PreOrder>([&](Operation *user) {
    for (Value operand : user->getOperands())
      if (!op->isAncestor(operand.getParentRegion()->getParentOp()))
        inputs.insert(operand);
  });
  return inputs;
}

} // namespace mlir::readkv
