#include "Support/Maps.h"

namespace mlir::readkv {

Vals buildMap(Builder &b, ArrayRef<Reduction> kinds, ArrayRef<Value> inputs,
              function_ref<Vals(const Elements &)> body, std::array<int64_t, 2> shape) {
  // The body is built first, because it determines the results' element types.
  Region region;
  Block &block = region.emplaceBlock();
  Elements elements;
  for (Value input : inputs) {
    auto type = cast<RankedTensorType>(input.getType());
    elements.inputs.push_back(b(block.addArgument(type.getElementType(), b.getLoc())));
    for (int axis : {0, 1})
      shape[axis] = shape[axis] == 1 ? type.getDimSize(axis) : shape[axis];
  }
  elements.row = b(block.addArgument(b.getI32Type(), b.getLoc()));
  elements.column = b(block.addArgument(b.getI32Type(), b.getLoc()));
  SmallVector<Value> yielded;
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(&block);
    llvm::append_range(yielded, body(elements));
    b.create<YieldOp>(yielded);
  }

  SmallVector<Type> types;
  SmallVector<Attribute> kindAttrs;
  for (auto [kind, value] : llvm::zip_equal(kinds, yielded)) {
    int64_t columns = kind == Reduction::PageSum ? kMaxSplitPages
                      : reducesRows(kind)        ? 1
                                                 : shape[1];
    types.push_back(
        RankedTensorType::get({reducesColumns(kind) ? 1 : shape[0], columns}, value.getType()));
    kindAttrs.push_back(ReductionAttr::get(b.getContext(), kind));
  }
  auto op = b.create<MapOp>(types, inputs, b.getArrayAttr(kindAttrs));
  op.getRegion().takeBody(region);
  return b(op.getResults());
}

Val buildReduction(Builder &b, Reduction kind, ArrayRef<Value> inputs,
                   function_ref<Val(const Elements &)> body) {
  return buildMap(b, kind, inputs, [&](const Elements &x) { return Vals{body(x)}; })[0];
}

Val buildElementwise(Builder &b, ArrayRef<Value> inputs, function_ref<Val(const Elements &)> body) {
  return buildReduction(b, Reduction::None, inputs, body);
}

Vals buildSplits(Builder &b, function_ref<Vals()> body) {
  Region region;
  SmallVector<Type> types;
  {
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&region, {}, SmallVector<Type>(3, b.getI32Type()),
                  SmallVector<Location>(3, b.getLoc()));
    auto tiles = llvm::to_vector_of<Value>(body());
    b.create<YieldOp>(tiles);
    llvm::append_range(types, llvm::map_range(ValueRange(tiles).getTypes(), SplitsOp::stack));
  }
  auto splits = b.create<SplitsOp>(types);
  splits.getRegion().takeBody(region);
  return b(splits.getResults());
}

} // namespace mlir::readkv
