#include "Checks.h"
#include "Shapes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::readkv;

/// The largest static dimension of a tensor, which bounds buffers and unrolled code.
static constexpr int64_t kMaxStaticSize = 16384;

static LogicalResult checkTensor(Operation *op, RankedTensorType type, bool hasSpan) {
  if (spansTokens(type) && !hasSpan)
    return op->emitOpError() << "has a dimension of tokens, but no readkv.span comes before it";
  if (type.getRank() == 2 && type.getNumDynamicDims() == 2)
    return op->emitOpError() << "may have one dimension of tokens, but got " << type;
  for (int64_t size : type.getShape())
    if (size != kTokens && (size < 1 || size > kMaxStaticSize))
      return op->emitOpError() << "expects sizes from 1 to " << kMaxStaticSize << ", but got "
                               << type;
  return success();
}

SpanOp RowsOp::getSpan() {
  auto spans = getBody()->getOps<SpanOp>();
  return spans.empty() ? nullptr : *spans.begin();
}

LogicalResult RowsOp::verifyRegions() {
  if (getBody()->getNumArguments() != getSizes().size() ||
      !llvm::all_of(getBody()->getArgumentTypes(), [](Type t) { return t.isSignlessInteger(32); }))
    return emitOpError() << "expects one i32 coordinate for each of its " << getSizes().size()
                         << " sizes";
  bool hasSpan = false, hasTensor = false;
  for (Operation &op : *getBody()) {
    if (isa<SpanOp>(op) && std::exchange(hasSpan, true))
      return op.emitOpError() << "may occur only once in a readkv.rows";
    if (isa<SpanOp>(op) && hasTensor)
      return op.emitOpError() << "must precede all tensors of its readkv.rows";
    if (isa<SpanFitsOp>(op) && !hasSpan)
      return op.emitOpError() << "must follow a readkv.span";
    hasTensor |= llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>);
    for (Type type : op.getResultTypes())
      if (auto tensor = dyn_cast<RankedTensorType>(type))
        if (failed(checkTensor(&op, tensor, hasSpan)))
          return failure();
  }
  return success();
}

static LogicalResult checkCacheDefinition(Operation *op, Value cache) {
  return cache.getDefiningOp<CacheOp>()
             ? success()
             : op->emitOpError("expects a cache defined by readkv.cache");
}

LogicalResult CodesOp::verify() { return checkCacheDefinition(*this, getCache()); }

LogicalResult SlotsOp::verify() { return checkCacheDefinition(*this, getCache()); }

LogicalResult ScalesOp::verify() {
  if (getDimSize(getResult(), 0) == kTokens)
    return checkShapes(*this, {{"a result", getResult(), {kTokens, 1}}});
  return checkShapes(*this, {{"a result", getResult(), {1, kTokens}}});
}

LogicalResult PrefixReadOp::verify() {
  CodesType codes = getCodes().getType();
  if (getType().getCodes() != codes)
    return emitOpError() << "expects prefixes of " << codes << ", but got " << getType();
  return checkShapes(*this, {{"depths", getDepths(), {1, codes.getItemCount()}}});
}

LogicalResult PrefixDotOp::verify() {
  CodesType codes = getPrefixes().getType().getCodes();
  if (getLatest() && !codes.isKeys())
    return emitOpError() << "supports the latest operand only for keys";
  int64_t heads = getDimSize(getWeights(), 0);
  if (failed(checkWeightRows(*this, getWeights().getType())))
    return failure();
  return checkShapes(*this, {{"weights", getWeights(), {heads, codes.getItemCount()}},
                             {"a result", getResult(), {heads, codes.getOutputCount()}}});
}

LogicalResult TokenDotOp::verify() {
  CodesType codes = getPrefixes().getType().getCodes();
  auto rowsOp = dyn_cast<RowsOp>((*this)->getParentOp());
  if (!codes.isKeys() || (rowsOp && !rowsOp.getSpan()))
    return emitOpError() << "expects keys, in a readkv.rows that has a readkv.span";
  if (spansTokens(getDots().getType()))
    return emitOpError() << "expects dots of a static shape, but got " << getDots().getType();
  int64_t heads = getDimSize(getDots(), 0), tokens = getDimSize(getDots(), 1);
  return checkShapes(*this, {{"weights", getWeights(), {heads, codes.getDim()}},
                             {"scales", getScales(), {1, tokens}}});
}

LogicalResult DecodeOp::verify() {
  int64_t dim = getPrefixes().getType().getCodes().getDim();
  return checkShapes(*this, {{"a result", getResult(), {kTokens, dim}}});
}

LogicalResult WriteOp::verify() {
  CodeAttr stored = getCodes().getType().getCode();
  if (auto encode = getEncoded().getDefiningOp<EncodeOp>();
      encode &&
      (encode.getCode().getBits() != stored.getBits() ||
       !llvm::is_contained({CodeKind::Auto, stored.getKind()}, encode.getCode().getKind())))
    return emitOpError() << "expects codes of " << stored << ", but got " << encode.getCode();
  return checkShapes(*this, {{"codes", getEncoded(), {kTokens, getCodes().getType().getDim()}},
                             {"scales", getScales(), {kTokens, 1}}});
}

LogicalResult PartnerOp::verify() {
  return checkShapes(*this, {{"an input", getInput(), {1, kTokens}}});
}

LogicalResult ScalarOp::verify() { return checkShapes(*this, {{"an input", getInput(), {1, 1}}}); }

std::optional<int64_t> RowsOp::getBudgetGroupSize() {
  APInt size;
  if (getSizes().empty() || !matchPattern(getSizes().back(), m_ConstantInt(&size)) ||
      size.isZero() || size.ugt(kMaxBudgetGroupSize))
    return std::nullopt;
  return size.getSExtValue();
}

LogicalResult AllocateOp::verify() {
  if (failed(checkAllocation(*this)))
    return failure();
  if (getCode().getCompact() && (spansTokens(getType()) || getFrom() > 4))
    return emitOpError() << "takes a compact code only for channels, from a depth of at most 4";
  if ((*this)->getParentOfType<SplitsOp>() && (getPooled() || !getBinned()))
    return emitOpError() << "must be binned, and not pooled, inside readkv.splits";
  return checkShapes(*this, {{"weights", getWeights(), {1, getBinned() ? kTokens : kAnySize}}});
}

LogicalResult SoftmaxOp::verify() {
  int64_t heads = getDimSize(getLogits(), 0);
  return checkShapes(*this, {{"logits", getLogits(), {heads, kTokens}},
                             {"probabilities", getProbabilities(), {heads, kTokens}},
                             {"a log-sum-exp", getLse(), {heads, 1}}});
}

LogicalResult ProjectOp::verify() {
  int64_t dim = getDimSize(getInput(), 1);
  if (dim == kTokens || dim % 16 != 0)
    return emitOpError() << "expects a multiple of 16 columns, but got " << getInput().getType();
  if (failed(checkShapes(*this, {{"a result", getResult(), {getDimSize(getInput(), 0), dim}}})))
    return failure();
  return checkMatrices(*this, "matrices", getMatrices(), kAnySize, dim);
}

template <typename Op>
static LogicalResult checkAccess(Op op, RankedTensorType matrix) {
  MemRefType array = op.getArray().getType();
  ValueRange indices = op.getIndices();
  ArrayRef<int32_t> axes = op.getAxes();
  if (static_cast<int64_t>(indices.size()) != array.getRank() || array.getRank() == 0)
    return op->emitOpError() << "expects an index for each dimension of " << array << ", but got "
                             << indices.size();
  auto isAxis = [&](int32_t axis) { return axis >= -1 && axis < array.getRank(); };
  if (op.getPeriod() && (*op.getPeriod() < 1 || axes.size() != 3))
    return op->emitOpError() << "expects a positive period and a third axis for it";
  if (axes.size() != (op.getPeriod() ? 3 : 2) || !llvm::all_of(axes, isAxis) ||
      (axes[0] == axes[1] && axes[0] >= 0))
    return op->emitOpError() << "expects two different axes of " << array << ", or -1";
  Type element = array.getElementType();
  if (isa<FloatType>(element) ? !matrix.getElementType().isF32()
                              : matrix.getElementType() != element)
    return op->emitOpError() << "cannot convert between " << array << " and " << matrix;
  return success();
}

LogicalResult LoadOp::verify() {
  if (getPadding() && !getType().getElementType().isF32())
    return emitOpError() << "takes padding only for floats, but got " << getType();
  return checkAccess(*this, getType());
}

LogicalResult StoreOp::verify() { return checkAccess(*this, getValue().getType()); }
