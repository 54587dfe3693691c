#include "readkv/Dialect/ReadKV.h"

using namespace mlir;
using namespace mlir::readkv;

static LogicalResult checkByteCount(function_ref<InFlightDiagnostic()> emitError, StringRef name,
                                    int64_t bytes) {
  if (bytes >= 0 && bytes % BufferOp::kAlignment == 0)
    return success();
  return emitError() << name << " must be a non-negative multiple of " << BufferOp::kAlignment
                     << ", but is " << bytes;
}

LogicalResult DimensionAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                    unsigned /*argument*/, unsigned /*axis*/, int64_t divisor) {
  if (divisor < 1)
    return emitError() << "divisor must be positive, but is " << divisor;
  return success();
}

LogicalResult CountAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t factor,
                                int64_t offset, ArrayRef<DimensionAttr> /*dimensions*/) {
  if (factor < 0 || offset < 0)
    return emitError() << "factor and offset must not be negative, but are " << factor << " and "
                       << offset;
  return success();
}

LogicalResult LaunchAttr::verify(function_ref<InFlightDiagnostic()> emitError, StringAttr /*name*/,
                                 FunctionType signature, ArrayAttr argumentNames,
                                 CountAttr workItems, CountAttr tokens, int64_t budgetGroupSize,
                                 int64_t workItemBytes, int64_t splitBytes,
                                 ScheduleAttr /*schedule*/, Type cache) {
  ArrayRef<Type> arguments = signature.getInputs();
  if (argumentNames.size() != arguments.size() ||
      !llvm::all_of(argumentNames, llvm::IsaPred<StringAttr>))
    return emitError() << "argument_names must have a string for each of the " << arguments.size()
                       << " arguments, but is " << argumentNames;
  for (CountAttr count : {workItems, tokens})
    for (DimensionAttr dimension : count.getDimensions()) {
      unsigned index = dimension.getArgument();
      auto array = index < arguments.size() ? dyn_cast<MemRefType>(arguments[index]) : nullptr;
      if (!array || dimension.getAxis() >= array.getRank())
        return emitError() << dimension << " is not a dimension of an argument in " << signature;
    }
  if (budgetGroupSize < 1 || budgetGroupSize > kMaxBudgetGroupSize)
    return emitError() << "budget_group_size must be from 1 to " << kMaxBudgetGroupSize
                       << ", but is " << budgetGroupSize;
  if (cache && !(isa<CacheType>(cache) && cast<CacheType>(cache).getLayout()))
    return emitError() << "cache must be a cache type with a layout, but is " << cache;
  return success(succeeded(checkByteCount(emitError, "work_item_bytes", workItemBytes)) &&
                 succeeded(checkByteCount(emitError, "split_bytes", splitBytes)));
}

LogicalResult PhaseAttr::verify(function_ref<InFlightDiagnostic()> emitError, bool /*perSplit*/,
                                bool /*afterSync*/, int64_t scratchBytes) {
  return checkByteCount(emitError, "scratch_bytes", scratchBytes);
}

LogicalResult EntryAttr::verify(function_ref<InFlightDiagnostic()> emitError, bool perSplit,
                                int64_t scratchBytes, int64_t stages) {
  if (stages < 1 || (stages > 1 && !perSplit))
    return emitError() << "stages must be 1, or more for a per_split entry, but is " << stages;
  return checkByteCount(emitError, "scratch_bytes", scratchBytes);
}

LogicalResult ReadKVDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  Attribute value = attribute.getValue();
  bool hasExpectedKind = StringSwitch<bool>(attribute.getName())
                             .Case(kTargetAttrName, isa<TargetAttr>(value))
                             .Case(kLaunchAttrName, isa<LaunchAttr>(value))
                             .Case(kPhaseAttrName, isa<PhaseAttr>(value))
                             .Case(kEntryAttrName, isa<EntryAttr>(value))
                             .Default(true);
  if (hasExpectedKind)
    return success();
  return op->emitOpError() << "expects " << attribute.getName() << " to be a #"
                           << attribute.getName().strref() << ", but got " << value;
}
