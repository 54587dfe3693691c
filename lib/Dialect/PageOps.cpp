#include "Checks.h"
#include "Shapes.h"

using namespace mlir;
using namespace mlir::readkv;

/// Each level has a list of channels in the workspace.
static constexpr int64_t kMaxLevels = 16;

static LogicalResult checkLevels(Operation *op, Value table, Value levels, int64_t columns) {
  int64_t levelCount = getDimSize(table, 0);
  if (levelCount < 2 || levelCount > kMaxLevels || spansTokens(table.getType()))
    return op->emitOpError() << "expects a static table of 2 to " << kMaxLevels
                             << " levels, but got " << table.getType();
  return checkShapes(
      op, {{"a table", table, {levelCount, columns}}, {"levels", levels, {1, kMaxSplitPages}}});
}

LogicalResult PageBoundsOp::verify() {
  return checkShapes(*this, {{"results", getBegins(), {1, kMaxSplitPages}}});
}

LogicalResult RefineOp::verify() {
  CodesType codes = getCodes().getType();
  if (!codes.isKeys() || !codes.getCode().isUniform())
    return emitOpError() << "expects keys of the uniform code, but got " << codes;
  auto isLaterUse = [&](Operation *user) {
    Operation *ancestor = (*this)->getBlock()->findAncestorOpInBlock(*user);
    return !ancestor || (*this)->isBeforeInBlock(ancestor);
  };
  if (llvm::any_of(getDots().getUsers(), isLaterUse))
    return emitOpError() << "must be the last use of its dots";
  int64_t heads = getDimSize(getWeights(), 0);
  if (failed(checkWeightRows(*this, getWeights().getType())))
    return failure();
  return success(succeeded(checkShapes(*this, {{"weights", getWeights(), {heads, codes.getDim()}},
                                               {"dots", getDots(), {heads, kTokens}}})) &&
                 succeeded(checkLevels(*this, getDepths(), getLevels(), codes.getDim())));
}

LogicalResult StoreByPageOp::verify() {
  if (static_cast<int64_t>(getIndices().size()) + 2 != getArray().getType().getRank())
    return emitOpError() << "expects an index for each dimension of " << getArray().getType()
                         << " but the last two, but got " << getIndices().size();
  return checkLevels(*this, getTable(), getLevels(), kAnySize);
}
