#include "Checks.h"
#include "Shapes.h"

using namespace mlir;
using namespace mlir::readkv;

RankedTensorType SplitsOp::stack(Type slice) {
  return RankedTensorType::Builder(cast<RankedTensorType>(slice)).insertDim(kTokens, 0);
}

RankedTensorType SplitsOp::unstack(Type stacked) {
  return RankedTensorType::Builder(cast<RankedTensorType>(stacked)).dropDim(0);
}

static LogicalResult checkStack(Operation *op, Type stacked, Type slice) {
  if (!isa<RankedTensorType>(slice) || SplitsOp::stack(slice) != stacked)
    return op->emitOpError() << "expects a stack of " << slice << ", but got " << stacked;
  return success();
}

LogicalResult SplitsOp::verifyRegions() {
  Type i32 = IntegerType::get(getContext(), 32);
  if (!llvm::equal(getBody()->getArgumentTypes(), SmallVector<Type>(3, i32)))
    return emitOpError() << "expects a body that takes a start, a begin and an end, all i32";
  auto yield = getBody()->empty() ? nullptr : dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getNumOperands() != getNumResults())
    return emitOpError() << "expects a body that yields " << getNumResults() << " values";
  for (auto [stacked, slice] : llvm::zip(getResultTypes(), yield.getOperandTypes()))
    if (failed(checkStack(*this, stacked, slice)))
      return failure();
  return success();
}

LogicalResult SplitSliceOp::verify() {
  auto phase = (*this)->getParentOfType<PhaseOp>();
  if (!(*this)->getParentOfType<SplitsOp>() && !(phase && phase.getPerSplit()))
    return emitOpError() << "must be inside readkv.splits or a per_split readkv.phase";
  if (isa<MemRefType>(getType()) && getType() == getStacked().getType())
    return success();
  return checkStack(*this, getStacked().getType(), getType());
}

LogicalResult MergeOp::verify() {
  if ((getKind() != Reduction::Sum && getKind() != Reduction::Max) || spansTokens(getType()))
    return emitOpError() << "merges sums or maxima of a static shape";
  return checkStack(*this, getPartials().getType(), getType());
}

LogicalResult MergeSoftmaxOp::verify() {
  if (failed(checkShapes(*this, {{"maxima", getMaxima(), {kTokens, kAnySize, 1}}})))
    return failure();
  return checkStack(*this, getMaxima().getType(), getMax().getType());
}

LogicalResult MergeMeansOp::verify() {
  if (spansTokens(getMean().getType()))
    return emitOpError() << "merges means of a static shape, but got " << getMean().getType();
  return success(
      succeeded(checkShapes(*this, {{"a log-sum-exp", getLse(), {getDimSize(getMean(), 0), 1}}})) &&
      succeeded(checkStack(*this, getMeans().getType(), getMean().getType())) &&
      succeeded(checkStack(*this, getLses().getType(), getLse().getType())));
}

LogicalResult HistogramOp::verify() {
  return checkShapes(*this, {{"weights", getWeights(), {1, kTokens}},
                             {"log_weights", getLogWeights(), {1, kTokens}},
                             {"max_log_weight", getMaxLogWeight(), {1, 1}},
                             {"counts", getCounts(), {1, kBins}}});
}

LogicalResult AllocateStackedOp::verify() {
  if (failed(checkAllocation(*this)))
    return failure();
  return checkShapes(*this, {{"weights", getWeights(), {kTokens, 1, kTokens}}});
}

LogicalResult ThresholdOp::verify() {
  if (failed(checkAllocation(*this)))
    return failure();
  return checkShapes(*this, {{"max_log_weights", getMaxLogWeights(), {kTokens, 1, 1}},
                             {"counts", getCounts(), {kTokens, 1, HistogramOp::kBins}},
                             {"thresholds", getThresholds(), {kTokens, 1, kFieldCount}}});
}

LogicalResult AssignDepthsOp::verify() {
  if (failed(checkInitialDepth(*this)))
    return failure();
  return checkShapes(*this, {{"log_weights", getLogWeights(), {1, kTokens}},
                             {"a threshold", getThreshold(), {1, ThresholdOp::kFieldCount}},
                             {"a result", getResult(), {1, kTokens}}});
}
