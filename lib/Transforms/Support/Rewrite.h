// Helpers that replace, move and inspect existing ops.
#ifndef READKV_TRANSFORMS_SUPPORT_REWRITE_H
#define READKV_TRANSFORMS_SUPPORT_REWRITE_H

#include "Support/Builder.h"

namespace mlir::readkv {

/// Replaces `op`'s results by `results` and erases it.
void replaceOp(Operation *op, ArrayRef<Value> results);

/// The ops of type `Op` under `root`, in post-order.
template <typename Op>
SmallVector<Op> collectOps(Operation *root) {
  SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

/// Calls `rewrite(builder, op)` for each of those ops.
template <typename Op>
void rewriteEach(Operation *root, void (*rewrite)(Builder &, Op)) {
  for (Op op : collectOps<Op>(root)) {
    Builder builder(op);
    rewrite(builder, op);
  }
}

/// Changes the memory space of `buffer` and of its views.
void setMemorySpace(Value buffer, std::optional<MemorySpace> space);

/// The values that `op` and its regions use but do not define.
SetVector<Value> collectInputs(Operation *op);

/// Wraps `op`, which has no results, in a `readkv.per_lane`, so that its lowering may create
/// per-lane values.
template <typename Op>
void wrapInPerLane(Builder &b, Op op) {
  Block &body = b.create<PerLaneOp>().getRegion().emplaceBlock();
  op->moveBefore(&body, body.end());
}

/// Moves the ops of `block` to the insertion point.
void inlineBlock(Builder &b, Block &block);
/// Replaces `op`, which has one block and no results, by the ops in that block.
template <typename Op>
void inlineBody(Builder &b, Op op) {
  inlineBlock(b, *op.getBody());
  op.erase();
}
/// Moves the body of `op` to the insertion point, with `job` as its block argument.
void inlineJob(Builder &b, SubgroupForOp op, Val job);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_REWRITE_H
