#include "Support/Builder.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_FUSEMAPS
#include "readkv/Transforms/Passes.h.inc"

/// Recreates `op` with `element` as an additional result, which replaces `tensor`.
static void addResult(Builder &b, MapOp op, Value element, Value tensor) {
  auto kinds = llvm::to_vector(op.getKinds());
  kinds.push_back(ReductionAttr::get(b.getContext(), Reduction::None));
  auto types = llvm::to_vector(op.getResultTypes());
  types.push_back(tensor.getType());
  b.setInsertionPoint(op);
  auto extended = b.create<MapOp>(types, op.getInputs(), b.getArrayAttr(kinds));
  extended.getRegion().takeBody(op.getRegion());
  cast<YieldOp>(extended.getBody()->getTerminator()).getValuesMutable().append(element);
  tensor.replaceAllUsesWith(extended.getResults().back());
  replaceOp(op, llvm::to_vector_of<Value>(extended.getResults().drop_back()));
}

static void fuseIntoUser(Builder &b, MapOp producer) {
  if (producer->use_empty() || producer->isUsedOutsideOfBlock(producer->getBlock()))
    return;
  OpOperand &use = *llvm::min_element(producer->getUses(), [](OpOperand &one, OpOperand &other) {
    return one.getOwner()->isBeforeInBlock(other.getOwner());
  });
  auto consumer = dyn_cast<MapOp>(use.getOwner());
  if (!consumer || consumer.getDomain() != producer.getDomain())
    return;
  bool isShared = !producer->hasOneUse();
  if (isShared && (consumer.isElementwise() || reducesColumns(consumer.getKind(0)) ||
                   llvm::count(consumer.getInputs(), use.get()) > 1))
    return;
  // A reduction infers its shape from its inputs, so one of the producer's must have the full
  // shape.
  auto hasFullShape = [&](Value input) {
    return cast<ShapedType>(input.getType()).getShape() == ArrayRef<int64_t>(producer.getDomain());
  };
  if (!consumer.isElementwise() && llvm::none_of(producer.getInputs(), hasFullShape))
    return;

  Block &body = *consumer.getBody();
  unsigned position = use.getOperandNumber();
  IRMapping mapping;
  mapping.map(producer.getBody()->getArguments().take_back(2), body.getArguments().take_back(2));
  for (auto [input, element] :
       llvm::zip(producer.getInputs(), producer.getBody()->getArguments())) {
    mapping.map(element, body.insertArgument(consumer.getInputs().size(), element.getType(),
                                             element.getLoc()));
    consumer.getInputsMutable().append(input);
  }
  b.setInsertionPointToStart(&body);
  for (Operation &op : producer.getBody()->without_terminator())
    b.clone(op, mapping);
  Value computed = mapping.lookupOrDefault(producer.getBody()->getTerminator()->getOperand(0));
  body.getArgument(position).replaceAllUsesWith(computed);
  body.eraseArgument(position);
  consumer.getInputsMutable().erase(position);
  if (isShared)
    addResult(b, consumer, computed, producer.getResult(0));
  producer.erase();
}

namespace {
struct FuseMaps : impl::FuseMapsBase<FuseMaps> {
  void runOnOperation() override {
    // Only element-wise maps are producers, and only the others are replaced.
    SmallVector<MapOp> producers;
    getOperation().walk([&](MapOp op) {
      if (op.getNumResults() == 1 && op.isElementwise())
        producers.push_back(op);
    });
    for (MapOp producer : producers) {
      Builder b(producer);
      fuseIntoUser(b, producer);
    }
  }
};
} // namespace
} // namespace mlir::readkv
