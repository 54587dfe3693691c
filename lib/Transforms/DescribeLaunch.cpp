#include "Support/Phases.h"
#include "Support/Preconditions.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_DESCRIBELAUNCH
#include "readkv/Transforms/Passes.h.inc"

namespace {

/// A constant times some dimensions of the kernel's arguments, each divided and rounded up.
struct Product {
  LogicalResult multiplyBy(Value value) {
    if (auto product = value.getDefiningOp<arith::MulIOp>())
      return success(succeeded(multiplyBy(product.getLhs())) &&
                     succeeded(multiplyBy(product.getRhs())));
    std::optional<int64_t> divisor = 1;
    if (auto quotient = value.getDefiningOp<arith::CeilDivUIOp>()) {
      value = quotient.getLhs();
      divisor = getConstantIntValue(quotient.getRhs());
    }
    if (std::optional<int64_t> constant = getConstantIntValue(value); constant && divisor > 0)
      return failure(*constant < 0 || llvm::MulOverflow<int64_t>(
                                          factor, llvm::divideCeil(*constant, *divisor), factor));
    auto size = value.getDefiningOp<memref::DimOp>();
    if (!size || divisor < 1 || !isa<BlockArgument>(size.getSource()) || !size.getConstantIndex())
      return failure();
    dimensions.push_back(DimensionAttr::get(size.getContext(),
                                            cast<BlockArgument>(size.getSource()).getArgNumber(),
                                            *size.getConstantIndex(), *divisor));
    return success();
  }

  CountAttr getCount(MLIRContext *context, int64_t offset) const {
    return CountAttr::get(context, factor, offset, dimensions);
  }

  int64_t factor = 1;
  SmallVector<DimensionAttr> dimensions;
};

} // namespace

static LogicalResult describeLaunch(RowsOp rowsOp) {
  Builder b(rowsOp);
  auto kernel = rowsOp->getParentOfType<func::FuncOp>();
  Product workItemCount, tokens;
  if (failed(tokens.multiplyBy(rowsOp.getMaxTokens())) ||
      !llvm::all_of(rowsOp.getSizes(),
                    [&](Value size) { return succeeded(workItemCount.multiplyBy(size)); }))
    return rowsOp.emitOpError(
        "expects sizes that are products of constants and arguments' dimensions");

  SmallVector<Attribute> names;
  Type cache;
  for (unsigned index = 0; index < kernel.getNumArguments(); ++index) {
    auto name = kernel.getArgAttrOfType<StringAttr>(index, kNameAttrName);
    names.push_back(name ? name : b.getStringAttr("argument " + Twine(index)));
    if (auto type = kernel.getArgAttrOfType<TypeAttr>(index, kCacheAttrName))
      cache = type.getValue();
  }

  int64_t workItemBytes = kWorkspaceHeaderBytes, splitBytes = 0;
  for (BufferOp buffer : rowsOp.getOps<BufferOp>()) {

    int64_t &total = buffer.getPerSplit() ? splitBytes : workItemBytes;
    total = std::max<int64_t>(total, *buffer.getOffset() + buffer.getByteSize());
  }

  bool hasBudgetGroup =
      llvm::any_of(rowsOp.getOps<PhaseOp>(), [](PhaseOp op) { return op.getAfterSync(); });
  // A floating span may begin anywhere in its first split.
  int64_t extraTokens = rowsOp.getFloating() ? b.schedule.getSplitTokens() - 1 : 0;
  MLIRContext *context = b.getContext();
  auto launch = LaunchAttr::getChecked(
      [&] { return rowsOp.emitOpError(); }, context, kernel.getSymNameAttr(),
      kernel.getFunctionType(), b.getArrayAttr(names), workItemCount.getCount(context, 0),
      tokens.getCount(context, extraTokens),
      hasBudgetGroup ? rowsOp.getBudgetGroupSize().value_or(0) : int64_t{1}, workItemBytes,
      splitBytes, b.schedule, cache);
  if (launch)
    kernel->getParentOp()->setAttr(kLaunchAttrName, launch);
  return success(launch != nullptr);
}

namespace {
struct DescribeLaunch : impl::DescribeLaunchBase<DescribeLaunch> {
  void runOnOperation() override {
    if (failed(requirePhases(getOperation())) || failed(requireOffsets(getOperation())) ||
        failed(walkUntilFailure(getOperation(), describeLaunch)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::readkv
