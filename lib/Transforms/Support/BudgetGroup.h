#ifndef READKV_TRANSFORMS_SUPPORT_BUDGETGROUP_H
#define READKV_TRANSFORMS_SUPPORT_BUDGETGROUP_H

#include "Support/Tiles.h"

namespace mlir::readkv {

/// The work items that share a budget. Unless `pooled`, the only member is the current work item.
class BudgetGroup {
public:
  /// Builds a barrier that waits until all members have reached `op`.
  BudgetGroup(Builder &b, Operation *op, bool pooled)
      : currentMember(b.i32(0)), b(b), pooled(pooled) {
    if (!pooled)
      return;
    auto rowsOp = op->getParentOfType<RowsOp>();
    memberCount = *rowsOp.getBudgetGroupSize();
    currentMember = b(rowsOp.getBody()->getArguments().back());
    b.create<BudgetGroupBarrierOp>();
  }

  /// The instance of `tile` that belongs to `member`.
  Tile getMemberTile(Tile tile, Val member) const {
    if (pooled)
      tile.buffer = b.make<BudgetGroupBufferOp>(tile.buffer, member);
    return tile;
  }

  /// Folds `body` over all members, or over those before the current one.
  Vals foldAll(ArrayRef<Val> state, Builder::LoopBody body) const {
    return pooled ? b.createFor(0, memberCount, 1, state, body) : body(currentMember, Vals(state));
  }
  Vals foldEarlier(ArrayRef<Val> state, Builder::LoopBody body) const {
    return pooled ? b.createFor(0, currentMember, 1, state, body) : Vals(state);
  }

  Val currentMember;

private:
  Builder &b;
  bool pooled;
  int64_t memberCount = 1;
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_BUDGETGROUP_H
