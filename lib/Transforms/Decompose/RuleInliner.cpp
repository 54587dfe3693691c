#include "Decompose/RuleInliner.h"

#include "Support/Centroids.h"

namespace mlir::readkv {

static constexpr double kMaxFloat = std::numeric_limits<float>::max();

/// Clamps the operand of a conversion to an integer. NaN becomes 0.
static Val clampToIntegerRange(Val number, unsigned bitWidth, bool isSigned) {
  Builder &b = number.getBuilder();
  if (!number.getElementType().isF64())
    number = number.to(b.getF32Type());
  double limit = std::ldexp(1.0, static_cast<int>(bitWidth) - (isSigned ? 1 : 0));
  // The second factor gives the largest float32 below `limit`.
  Val clamped = clamp(number, isSigned ? -limit : 0.0, limit * (1 - 0x1p-24));
  return select(b.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, number, number), 0.0, clamped);
}

/// Clones `op` so that it cannot produce poison, which no later clamp could make a valid depth.
static void cloneWithoutPoison(Builder &b, Operation &op, IRMapping &mapping) {
  Operation *copy = b.clone(op, mapping);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(copy);
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(copy)) {
    unsigned bitWidth = copy->getResult(0).getType().getIntOrFloatBitWidth();
    copy->setOperand(
        0, clampToIntegerRange(b(copy->getOperand(0)), bitWidth, isa<arith::FPToSIOp>(copy)));
  } else if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(copy)) {
    Val count = b(copy->getOperand(1));
    Type type = count.getType();
    Val maxCount =
        type.isIndex() ? b.index(63) : b.materialize(type.getIntOrFloatBitWidth() - 1, type);
    copy->setOperand(1, b.make<arith::MinUIOp>(count, maxCount));
  }
  if (auto flagged = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(copy))
    copy->setAttr(flagged.getIntegerOverflowAttrName(),
                  b.getAttr<arith::IntegerOverflowFlagsAttr>(arith::IntegerOverflowFlags::none));
  if (auto flagged = dyn_cast<arith::ArithFastMathInterface>(copy))
    copy->setAttr(flagged.getFastMathAttrName(),
                  b.getAttr<arith::FastMathFlagsAttr>(arith::FastMathFlags::none));
  copy->removeAttr("isExact");
}

RuleInliner::RuleInliner(Builder &b, AttentionOp op, CodesType codes, Val importance,
                         const AllocationInputs &inputs, const QueryCoordinates &query)
    : b(b), codes(codes), isPooled(op.getPooled()), importance(importance), inputs(inputs),
      query(query) {
  auto module = op->getParentOfType<ModuleOp>();
  weightFunction = findRuleFunction(module, codes.getSide(), RuleKind::Weight);
  depthFunction = findRuleFunction(module, codes.getSide(), RuleKind::Depth);
}

Val RuleInliner::computeDepths(function_ref<Val(Val)> allocate) {
  if (!depthFunction)
    return allocate(computeImportance());
  Val allocated = depthFunction.getArgument(0).use_empty() ? Val() : allocate(computeImportance());
  return mapFunction(depthFunction, RuleKind::Depth, allocated, [&](Val depth, const Elements &x) {
    CodeAttr code = codes.getCode();
    Val stored = getStoredDepth(code, codes.getDim(), x.column);
    return (clamp(depth, 0, stored) & -code.getRefinementBits()).to(b.getI8Type());
  });
}

Val RuleInliner::computeImportance() {
  if (!weightFunction)
    return importance;
  // A rule's weights are relative to the head's mean, but a budget group compares absolute weights.
  Val scale = isPooled ? computeRmsImportance() : Val();
  return mapFunction(weightFunction, RuleKind::Weight, scale, [&](Val weight, const Elements &x) {
    Val root = sqrt(select(weight > 0.0, min(weight, kMaxFloat), 0.0));
    return scale ? min(root * x[0], kMaxFloat) : root;
  });
}

Val RuleInliner::computeRmsImportance() {
  if (rmsImportance)
    return rmsImportance;
  // The squares themselves may not fit float32.
  Val largest = buildReduction(b, Reduction::Max, importance, [](auto &x) { return x[0]; });
  Val sum = buildReduction(b, Reduction::Sum, {importance, largest}, [](auto &x) {
    Val ratio = select(x[1] > 0.0, x[0] / x[1], 0.0);
    return ratio * ratio;
  });
  Val count = max(inputs.itemCount, 1).to(b.getF32Type());
  rmsImportance =
      buildElementwise(b, {largest, sum}, [&](auto &x) { return x[0] * sqrt(x[1] / count); });
  return rmsImportance;
}

Val RuleInliner::computeAttention() {
  int64_t headCount = cast<ShapedType>(inputs.probabilities.getType()).getDimSize(0);
  Val factor = inputs.itemCount.to(b.getF32Type()) / static_cast<double>(headCount);
  return buildReduction(b, Reduction::ColumnSum, inputs.probabilities,
                        [&](auto &x) { return x[0] * factor; });
}

Val RuleInliner::mapFunction(func::FuncOp function, RuleKind kind, Val extra, Finalizer finalize) {
  SmallVector<Value> tensors;
  auto addInput = [&](Val tensor) {
    tensors.push_back(tensor);
    return tensors.size() - 1;
  };
  if (extra)
    addInput(extra);

  // Only the arguments that the function uses are computed, since some need a reduction.
  SmallVector<std::pair<RuleArgument, BlockArgument>> used;
  size_t weightIndex = 0, attentionIndex = 0;
  for (auto [argument, parameter] :
       llvm::zip_equal(getRuleArguments(codes.getSide(), kind), function.getArguments())) {
    if (parameter.use_empty())
      continue;
    used.emplace_back(argument, parameter);
    if (argument == RuleArgument::Weight) {
      weightIndex = addInput(importance);
      addInput(computeRmsImportance());
    } else if (argument == RuleArgument::Attention) {
      attentionIndex = addInput(computeAttention());
    }
  }
  if (inputs.visible)
    addInput(inputs.visible);

  auto buildArgument = [&](RuleArgument argument, const Elements &x) {
    switch (argument) {
    case RuleArgument::Depth:
      return x[0].to(b.getI32Type());
    case RuleArgument::Weight: {
      Val rms = x[weightIndex + 1], ratio = select(rms > 0.0, x[weightIndex] / rms, 0.0);
      return ratio * ratio;
    }
    case RuleArgument::Attention:
      return x[attentionIndex];
    case RuleArgument::Index:
      return codes.isKeys() ? x.column : x.column - query.sequenceStart;
    case RuleArgument::Distance:
      return query.position - x.column;
    case RuleArgument::Head:
      return query.head;
    case RuleArgument::Rate:
      break;
    }
    return inputs.rate.to(b.getF32Type());
  };
  auto buildBody = [&](const Elements &x) {
    IRMapping mapping;
    for (auto [argument, parameter] : used)
      mapping.map(parameter, Value(buildArgument(argument, x)));
    for (Operation &op : function.front().without_terminator())
      cloneWithoutPoison(b, op, mapping);
    Val result = finalize(b(mapping.lookup(function.front().back().getOperand(0))), x);
    return Vals{inputs.visible ? select(x.inputs.back() > 0.0, result, 0) : result};
  };
  return buildMap(b, Reduction::None, tensors, buildBody, {1, codes.getItemCount()})[0];
}

} // namespace mlir::readkv
