#include "Support/Builder.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_FUSESPLITS
#include "readkv/Transforms/Passes.h.inc"

/// Whether rematerializing `op` costs less than passing its results through the workspace.
static bool isCheap(Operation *op) {
  if (auto splits = dyn_cast<SplitsOp>(op))
    return llvm::all_of(llvm::make_pointer_range(*splits.getBody()), isCheap);
  if (auto map = dyn_cast<MapOp>(op))
    return map.isElementwise();
  return isa<LoadOp, ScalesOp, SplitSliceOp, YieldOp>(op);
}

/// Whether a split can rematerialize the tensor of `op` without depending on an earlier phase.
static bool isSource(Operation *op) {
  return isa<LoadOp>(op) || (isa<MapOp>(op) && !op->getNumOperands());
}

/// The earliest phase for each op. Phases of `readkv.splits` are odd, and the others even.
static DenseMap<Operation *, int> assignPhases(Block &body) {
  DenseMap<Operation *, int> phases;
  for (Operation &op : body) {
    int phase = 0;
    for (Value input : collectInputs(&op))
      phase = std::max(phase, phases.lookup(input.getDefiningOp()));
    phases[&op] = phase + (phase % 2 != isa<SplitsOp>(op));
  }
  return phases;
}

namespace {

/// Fuses clones of several `readkv.splits` bodies into one.
class SplitsFuser {
public:
  explicit SplitsFuser(Operation *first) : b(first) {
    b.createBlock(&region, {}, SmallVector<Type>(3, b.getI32Type()),
                  SmallVector<Location>(3, b.getLoc()));
  }

  void add(SplitsOp splits) {
    if (!added.insert(splits).second)
      return;
    mapping.map(splits.getBody()->getArguments(), region.getArguments());
    for (Operation &op : splits.getBody()->without_terminator()) {
      auto slice = dyn_cast<SplitSliceOp>(op);
      auto producer = slice ? slice.getStacked().getDefiningOp<SplitsOp>() : nullptr;
      if (producer && (added.contains(producer) || isCheap(producer))) {
        add(producer);
        mapping.map(slice.getResult(), getYieldedTile(slice.getStacked()));
        continue;
      }
      for (Value operand : op.getOperands())
        if (Operation *source = operand.getDefiningOp();
            source && isSource(source) && !mapping.contains(operand))
          b.clone(*source, mapping);
      b.clone(op, mapping);
    }
  }

  /// Builds the fused op before `next`, and replaces `stacks` by its results.
  void finish(Operation *next, ArrayRef<Value> stacks) {
    b.create<YieldOp>(
        llvm::map_to_vector(stacks, [&](Value stack) { return getYieldedTile(stack); }));
    b.setInsertionPoint(next);
    auto fused = b.create<SplitsOp>(ValueRange(stacks).getTypes());
    fused.getRegion().takeBody(region);
    for (auto [stack, result] : llvm::zip_equal(stacks, fused.getResults()))
      Value(stack).replaceAllUsesWith(result);
  }

private:
  Value getYieldedTile(Value stack) {
    auto result = cast<OpResult>(stack);
    Block *body = cast<SplitsOp>(result.getOwner()).getBody();
    return mapping.lookupOrDefault(body->getTerminator()->getOperand(result.getResultNumber()));
  }

  Builder b;
  Region region;
  IRMapping mapping;
  DenseSet<Operation *> added;
};

} // namespace

static void eraseUnused(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

static LogicalResult fuseSplits(RowsOp rowsOp) {
  Block &body = *rowsOp.getBody();
  DenseMap<Operation *, int> phases = assignPhases(body);
  auto ops = llvm::to_vector(llvm::make_pointer_range(body));
  llvm::stable_sort(ops, [&](Operation *a, Operation *b) { return phases[a] < phases[b]; });
  std::map<int, SmallVector<SplitsOp>, std::greater<>> groups;
  for (Operation *op : ops) {
    op->moveBefore(&body, body.end());
    if (auto splits = dyn_cast<SplitsOp>(op))
      groups[phases[op]].push_back(splits);
  }

  // Start with the last phase, so that an op is dead once all its users have rematerialized it.
  for (auto &[phase, group] : groups) {
    SplitsFuser fuser(group.front());
    SmallVector<Value> stacks;
    auto isOutside = [&](Operation *user) {
      return !llvm::is_contained(group, user->getParentOp());
    };
    for (SplitsOp splits : group) {
      size_t before = stacks.size();
      for (Value stack : splits.getResults())
        if (llvm::any_of(stack.getUsers(), isOutside))
          stacks.push_back(stack);
      if (stacks.size() > before || !isCheap(splits))
        fuser.add(splits);
    }
    if (!stacks.empty() &&
        rowsOp.getSchedule()->getTileTokens() != rowsOp.getSchedule()->getSplitTokens())
      return rowsOp.emitOpError(
          "cannot contain both a reduction over tokens and a write or decode");
    fuser.finish(group.front(), stacks);
    for (SplitsOp splits : llvm::reverse(group))
      splits.erase();
  }
  for (SplitsOp splits : body.getOps<SplitsOp>())
    eraseUnused(*splits.getBody());
  eraseUnused(body);
  return success();
}

/// Fusion redirects only the uses of a stack that are outside all splits, or that slice it.
static LogicalResult checkStackUses(SplitsOp splits) {
  for (Operation *user : splits->getUsers())
    if (user->getParentOfType<SplitsOp>() &&
        !(isa<SplitSliceOp>(user) && isa<SplitsOp>(user->getParentOp())))
      return user->emitOpError("uses a result of readkv.splits inside another, which only a "
                               "top-level readkv.split_slice may do");
  return success();
}

namespace {
struct FuseSplits : impl::FuseSplitsBase<FuseSplits> {
  void runOnOperation() override {
    if (failed(requireSchedule(getOperation())) ||
        failed(walkUntilFailure(getOperation(), checkStackUses)) ||
        failed(walkUntilFailure(getOperation(), fuseSplits)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::readkv
