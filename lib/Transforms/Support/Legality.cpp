#include "Support/Legality.h"

#include "Support/Preconditions.h"

namespace mlir::readkv {

static bool isIllegalInLanes(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return isa<TensorType>(type) || (vector && (vector.getRank() != 1 || vector.isScalable()));
}

/// The first lowering after which `op` is illegal, if any.
static std::optional<Lowering> findRemovingLowering(Operation *op) {
  if (isa<AttentionOp, MergeAttentionOp, AppendOp, DequantizeOp>(op))
    return Lowering::Tensors;
  if (isa<SoftmaxOp, CapacityOp, PageTokensOp, StartOp, LengthOp>(op))
    return Lowering::Splits;
  if (hasType(op, isIllegalInLanes) ||
      isa<ListByDepthOp, PackRunOp, StreamOp, MultiplyRunOp, ListDigitsOp, PackDigitWeightsOp,
          MultiplyDigitsOp, CodeFieldsOp>(op))
    return Lowering::Lanes;
  if (hasType(op, llvm::IsaPred<CacheType, CodesType, PrefixesType>) ||
      isa<RowsOp, PhaseOp, SplitsOp, BufferOp, SplitSliceOp, SplitCountOp, WorkspaceIndexOp,
          BudgetGroupBufferOp>(op))
    return Lowering::Functions;
  if (isa_and_present<ReadKVDialect>(op->getDialect()))
    return Lowering::Upstream;
  return std::nullopt;
}

LogicalResult verifyLowering(ModuleOp module, Lowering lowering) {
  static constexpr StringRef kNames[] = {"tensors", "splits", "lanes", "functions",
                                         "upstream dialects"};
  return walkUntilFailure(module, [&](Operation *op) -> LogicalResult {
    std::optional<Lowering> removing = findRemovingLowering(op);
    if (!removing || *removing > lowering)
      return success();
    return op->emitOpError() << "is illegal after lowering to "
                             << kNames[llvm::to_underlying(*removing)];
  });
}

} // namespace mlir::readkv
