#include "Support/Preconditions.h"

#include "Support/Layouts.h"
#include "Support/Phases.h"

namespace mlir::readkv {

FailureOr<TargetAttr> requireTarget(ModuleOp module) {
  auto target = module->getAttrOfType<TargetAttr>(kTargetAttrName);
  if (!target)
    return emitError(module.getLoc(), "the module has no target: run --readkv-set-target first");
  auto checkModule = [&](ModuleOp op) {
    return op == module ? success() : op.emitOpError("must not be nested in the kernel's module");
  };
  if (!findBackendOrReport(target.getChip(), module.getLoc()) ||
      failed(walkUntilFailure(module, checkModule)))
    return failure();
  return target;
}

LogicalResult requireBackend(ModuleOp module, const Backend &backend) {
  FailureOr<TargetAttr> target = requireTarget(module);
  if (failed(target))
    return failure();
  if (findBackend(target->getChip()) == &backend)
    return success();
  return emitError(module.getLoc()) << "this pass needs one of the targets " << backend.getChips()
                                    << ", but got '" << target->getChip() << "'";
}

static LogicalResult checkSchedule(RowsOp rowsOp) {
  Builder b(rowsOp);
  if (!b.schedule)
    return rowsOp.emitOpError("has no schedule: run --readkv-select-schedule first");
  if (b.schedule.getLanes() != b.capabilities.laneCount ||
      b.schedule.getStepItems() != b.capabilities.stepItems)
    return rowsOp.emitOpError() << "needs lanes = " << b.capabilities.laneCount
                                << " and step_items = " << b.capabilities.stepItems
                                << " on this target, but got " << b.schedule.getLanes() << " and "
                                << b.schedule.getStepItems();
  return b.backend->verifySchedule(rowsOp);
}

LogicalResult requireSchedule(ModuleOp module) {
  return success(succeeded(requireTarget(module)) &&
                 succeeded(walkUntilFailure(module, checkSchedule)));
}

/// Checks the codes and prefixes that `op` uses, which expansions trace back to the cache.
static LogicalResult checkCodes(Operation *op) {
  for (Value operand : op->getOperands()) {
    Operation *definition = operand.getDefiningOp();
    if (auto codes = dyn_cast<CodesType>(operand.getType())) {
      if (!codes.getCache().getLayout())
        return op->emitOpError("has no page layout: run --readkv-specialize-layout first");
      if (!isa_and_present<CodesOp, SlotsOp>(definition))
        return op->emitOpError("expects codes defined by readkv.codes or readkv.slots");
    }
    if (isa<PrefixesType>(operand.getType()) && !isa_and_present<PrefixReadOp>(definition))
      return op->emitOpError("expects prefixes defined by readkv.prefix_read");
  }
  CacheType cache;
  if (auto codes = op->getAttrOfType<TypeAttr>("codes"); codes && isa<CodesType>(codes.getValue()))
    cache = cast<CodesType>(codes.getValue()).getCache();
  else if (isa<CodesOp, SlotsOp>(op))
    cache = cast<CacheType>(op->getOperand(0).getType());
  return cache && cache.getLayout() ? verifyLayout(op, Builder(op).target, cache) : success();
}

static LogicalResult checkTiledOp(Operation *op) {
  if (!isa_and_present<ReadKVDialect>(op->getDialect()) || isa<RowsOp, CacheOp>(op))
    return success();
  auto rowsOp = op->getParentOfType<RowsOp>();
  if (!rowsOp)
    return op->emitOpError("must be inside readkv.rows");
  if (failed(checkCodes(op)))
    return failure();
  if (hasType(op, spansTokens) && !op->getParentOfType<SplitsOp>())
    return op->emitOpError("is outside readkv.splits: run --readkv-tile-tokens first");
  if (isa<PrefixDotOp, TokenDotOp, RefineOp>(op) && !rowsOp.getSpan())
    return op->emitOpError("must be in a readkv.rows that has a readkv.span");
  return success();
}

LogicalResult requireTiles(ModuleOp module) {
  return success(succeeded(requireSchedule(module)) &&
                 succeeded(walkUntilFailure(module, checkTiledOp)));
}

LogicalResult requirePhases(ModuleOp module) {
  if (failed(requireSchedule(module)))
    return failure();
  return walkUntilFailure(module, [](RowsOp rowsOp) {
    return rowsOp.getOps<PhaseOp>().empty()
               ? rowsOp.emitOpError("has no phases: run --readkv-form-phases first")
               : success();
  });
}

LogicalResult requireOffsets(ModuleOp module) {
  return walkUntilFailure(module, [](BufferOp buffer) {
    return buffer.getOffset() ? success()
                              : buffer.emitOpError("has no offset: run --readkv-plan-memory first");
  });
}

LogicalResult requireLaunchData(ModuleOp module) {
  if (failed(requireTarget(module)))
    return failure();
  if (module->hasAttrOfType<LaunchAttr>(kLaunchAttrName))
    return success();
  return emitError(module.getLoc(),
                   "the module has no launch data: run --readkv-describe-launch first");
}

LogicalResult requirePhaseFunctions(ModuleOp module) {
  if (failed(requireLaunchData(module)))
    return failure();
  FunctionType kernelType = module->getAttrOfType<LaunchAttr>(kLaunchAttrName).getSignature();
  for (Type type : kernelType.getInputs())
    if (!isKernelArgumentType(type))
      return emitError(module.getLoc()) << "the launch signature has the unsupported type " << type;
  FunctionType expected = getPhaseType(kernelType);
  return walkUntilFailure(module, [&](func::FuncOp function) -> LogicalResult {
    if ((!function->hasAttr(kPhaseAttrName) && !function->hasAttr(kSplitCounterAttrName)) ||
        function.getFunctionType() == expected)
      return success();
    return function.emitOpError() << "must have the type " << expected << " of a phase, but has "
                                  << function.getFunctionType();
  });
}

} // namespace mlir::readkv
