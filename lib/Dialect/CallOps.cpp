#include "Shapes.h"

using namespace mlir;
using namespace mlir::readkv;

static LogicalResult checkProfile(Operation *op, CacheType cache, Value keyMean, Value keyMatrix,
                                  Value valueMean, Value valueMatrix) {
  int64_t heads = cache.getHeads(), keyDim = cache.getKeyDim(), valueDim = cache.getValueDim();
  return success(succeeded(checkShapes(op, {{"a key mean", keyMean, {heads, keyDim}},
                                            {"a value mean", valueMean, {heads, valueDim}}})) &&
                 succeeded(checkMatrices(op, "key matrices", keyMatrix, heads, keyDim)) &&
                 succeeded(checkMatrices(op, "value matrices", valueMatrix, heads, valueDim)));
}

LogicalResult CacheOp::verify() {
  if (!getPages().getType().isLastDimUnitStride())
    return emitOpError() << "expects the bytes of a page to be contiguous, but got "
                         << getPages().getType();
  return success();
}

static LogicalResult checkReader(AttentionOp op, int64_t heads, int64_t group) {
  Reader reader = op.getReader();
  if (reader == Reader::Restricted && op.getMask())
    return op.emitOpError("does not support the restricted reader under a mask");
  if (reader != Reader::Adaptive && op.getRecent())
    return op.emitOpError("takes recent tokens only with the adaptive reader");
  if (op.getPooled() && (reader == Reader::Full || heads > kMaxBudgetGroupSize))
    return op.emitOpError() << "can pool the budgets of at most " << kMaxBudgetGroupSize
                            << " KV heads, and the full reader has none";
  int64_t block = op.getQueryBlock(), maxBlock = reader == Reader::Full ? kMaxGroupSize / group : 1;
  if (block < 1 || block > maxBlock)
    return op.emitOpError() << "expects a query_block from 1 to " << maxBlock << " with the "
                            << stringifyReader(reader) << " reader and groups of " << group
                            << ", but got " << block;
  if (block > 1 && op.getQueryStarts())
    return op.emitOpError("does not support query_starts with query_block > 1");
  return success();
}

static LogicalResult checkTolerance(AttentionOp op) {
  if (!op.getKeyBits() != !op.getValueBits() || !op.getKeyBits() == !op.getTolerance())
    return op.emitOpError("expects either bits or a tolerance");
  if (!op.getTolerance())
    return op.getPageKeyDepths() ? op.emitOpError("reports page_key_depths only with a tolerance")
                                 : success();
  if (!op.getCache().getType().isUniform())
    return op.emitOpError("needs the uniform code for a tolerance, but has the Lloyd tree");
  if (op.getReader() != Reader::Adaptive || op.getBudget() != Budget::Split || op.getPooled() ||
      op.getRecent())
    return op.emitOpError("takes a tolerance only with the adaptive reader and split budgets, and "
                          "without recent");
  return success();
}

LogicalResult AttentionOp::verify() {
  CacheType cache = getCache().getType();
  int64_t heads = cache.getHeads(), queryHeads = getDimSize(getQueries(), 1);
  if (queryHeads < heads || queryHeads % heads != 0 || queryHeads / heads > kMaxGroupSize)
    return emitOpError() << "expects 1 to " << kMaxGroupSize << " query heads for each of the "
                         << heads << " KV heads, but got queries of " << getQueries().getType();
  if (failed(checkReader(*this, heads, queryHeads / heads)) || failed(checkTolerance(*this)))
    return failure();
  if (failed(checkShapes(
          *this,
          {{"queries", getQueries(), {kAnySize, queryHeads, kAnySize, cache.getKeyDim()}},
           {"an output", getOutput(), {kAnySize, queryHeads, kAnySize, cache.getValueDim()}}})))
    return failure();
  return checkProfile(*this, cache, getKeyMean(), getKeyBasis(), getValueMean(), getValueDecoder());
}

LogicalResult MergeAttentionOp::verify() {
  int64_t dim = getDimSize(getOutput(), 3);
  if (dim < 1 || dim > 16384)
    return emitOpError() << "expects a static last dimension of at most 16384, but got "
                         << getOutput().getType();
  return checkShapes(*this, {{"a first part", getFirst(), {kAnySize, kAnySize, kAnySize, dim}},
                             {"a second part", getSecond(), {kAnySize, kAnySize, kAnySize, dim}}});
}

template <typename TransferOp>
static LogicalResult verifyTransfer(TransferOp op) {
  CacheType cache = op.getCache().getType();
  int64_t heads = cache.getHeads();
  if (failed(checkShapes(
          op, {{"keys", op.getKeys(), {kAnySize, heads, kAnySize, cache.getKeyDim()}},
               {"values", op.getValues(), {kAnySize, heads, kAnySize, cache.getValueDim()}}})))
    return failure();
  return checkProfile(op, cache, op.getKeyMean(), op.getKeyMatrix(), op.getValueMean(),
                      op.getValueMatrix());
}

LogicalResult AppendOp::verify() {
  if (getCounts() && getSlots())
    return emitOpError("takes counts or slots, not both");
  if (!getCos() != !getSin() || !getCos() != !getInterleaved())
    return emitOpError("expects all of cos, sin and interleaved, or none");
  return verifyTransfer(*this);
}

LogicalResult DequantizeOp::verify() { return verifyTransfer(*this); }
