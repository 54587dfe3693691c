#include "LaneArithmetic.h"
#include "Shapes.h"

using namespace mlir;
using namespace mlir::readkv;

bool MapOp::isElementwise() {
  return llvm::all_of(getKinds().getAsRange<ReductionAttr>(),
                      [](ReductionAttr kind) { return kind.getValue() == Reduction::None; });
}

bool MapOp::sumsPages() { return !getKinds().empty() && getKind(0) == Reduction::PageSum; }

std::array<int64_t, 2> MapOp::getDomain() {
  std::array<int64_t, 2> shape{1, 1};
  SmallVector<Value> values(getInputs());
  if (!sumsPages())
    llvm::append_range(values, getResults());
  for (Value value : values)
    for (int axis : {0, 1})
      if (shape[axis] == 1)
        shape[axis] = getDimSize(value, axis);
  return shape;
}

static LogicalResult checkResult(MapOp op, unsigned index) {
  auto [rows, columns] = op.getDomain();
  Value result = op.getResult(index);
  Reduction kind = op.getKind(index);
  if (kind != Reduction::None && !getElementTypeOrSelf(result).isF32())
    return op.emitOpError() << "reduces only float32, but got " << result.getType();
  if (reducesColumns(kind) && (op.getNumResults() != 1 || rows < 1 || rows > kMaxGroupSize))
    return op.emitOpError() << "takes a norm or a column sum as its only result, over at most "
                            << kMaxGroupSize << " rows";
  if (kind == Reduction::PageSum || op.sumsPages()) {
    if (kind != op.getKind(0) || columns != kTokens || !isa<SplitsOp>(op->getParentOp()))
      return op.emitOpError() << "takes page sums as its only results, of a split's tokens";
    return checkShapes(op, {{"a result", result, {rows, kMaxSplitPages}}});
  }
  return checkShapes(
      op,
      {{"a result", result, {reducesColumns(kind) ? 1 : rows, reducesRows(kind) ? 1 : columns}}});
}

LogicalResult MapOp::verifyRegions() {
  if (getKinds().size() != getNumResults() || getNumResults() == 0)
    return emitOpError() << "expects one or more results and a kind for each, but got "
                         << getNumResults() << " and " << getKinds().size();
  auto [rows, columns] = getDomain();
  for (Value input : getInputs())
    if (failed(checkShapes(*this, {{"an input",
                                    input,
                                    {getDimSize(input, 0) == 1 ? 1 : rows,
                                     getDimSize(input, 1) == 1 ? 1 : columns}}})))
      return failure();
  if (rows == kTokens && columns == kTokens)
    return emitOpError() << "may have tokens along only one dimension";
  for (unsigned index = 0; index < getNumResults(); ++index)
    if (failed(checkResult(*this, index)))
      return failure();

  auto getElementTypes = [](ValueRange values) {
    return llvm::map_to_vector(values, [](Value value) { return getElementTypeOrSelf(value); });
  };
  SmallVector<Type> arguments(getElementTypes(getInputs()));
  arguments.append(2, IntegerType::get(getContext(), 32));
  if (!llvm::equal(getBody()->getArgumentTypes(), arguments))
    return emitOpError() << "expects a body that takes " << arguments;
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), getElementTypes(getResults())))
    return emitOpError() << "expects a body that yields " << getElementTypes(getResults());

  return verifyLaneArithmetic(*getBody(), "a map");
}
