#include "Checks.h"

using namespace mlir;
using namespace mlir::readkv;

int64_t BufferOp::getByteSize() {
  return llvm::alignTo(getSize() * getType().getElementTypeBitWidth() / 8, kAlignment);
}

std::optional<MemorySpace> BufferOp::getSpace() {
  auto space = dyn_cast_if_present<MemorySpaceAttr>(getType().getMemorySpace());
  return space ? std::optional(space.getValue()) : std::nullopt;
}

LogicalResult BufferOp::verify() {
  if ((getType().getMemorySpace() || getOffset()) && !getSpace())
    return emitOpError() << "expects a type in a #readkv.space, but got " << getType();
  if (getPerSplit() && getSpace() == MemorySpace::Scratch)
    return emitOpError() << "cannot be per_split in scratch memory";
  if (getOffset().value_or(0) % kAlignment != 0)
    return emitOpError() << "expects an offset that is a multiple of " << kAlignment << ", but got "
                         << *getOffset();
  return success();
}

LogicalResult PhaseOp::verifyRegions() {
  SmallVector<Type> arguments(getPerSplit() ? 3 : 0, IntegerType::get(getContext(), 32));
  if (!llvm::equal(getBody()->getArgumentTypes(), arguments))
    return emitOpError() << "expects a body that takes " << arguments.size() << " i32 arguments";
  WalkResult walk = getBody()->walk([&](Operation *op) -> WalkResult {
    for (Value operand : op->getOperands())
      if (auto buffer = operand.getDefiningOp<BufferOp>();
          buffer && !(*this)->isAncestor(buffer) && buffer.getSpace() != MemorySpace::Workspace)
        return op->emitOpError() << "uses a buffer from outside its phase, which must be in the "
                                    "workspace, but has the type "
                                 << buffer.getType();
    return success();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult SubgroupForOp::verifyRegions() {
  if (getBody()->getNumArguments() != 1 ||
      !getBody()->getArgument(0).getType().isSignlessInteger(32))
    return emitOpError() << "expects a body that takes one i32";
  if ((*this)->getParentOfType<SubgroupForOp>())
    return emitOpError() << "cannot be nested";
  return success();
}

LogicalResult PerLaneOp::verifyRegions() {
  WalkResult walk = getBody()->walk([&](Operation *op) -> WalkResult {
    if (isa<SubgroupForOp, PerLaneOp, ScanOp, AtomicIncrementOp, AtomicXorOp, PrefetchOp,
            BucketAppendOp>(op))
      return op->emitOpError("is subgroup-wide, so it is not allowed in readkv.per_lane");
    for (Value operand : op->getOperands())
      if (isa<VectorType>(operand.getType()) && !getRegion().isAncestor(operand.getParentRegion()))
        return op->emitOpError() << "is in readkv.per_lane, but uses a subgroup-wide "
                                 << operand.getType();
    return success();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult BudgetGroupBarrierOp::verify() { return checkBudgetGroup(*this); }

LogicalResult BudgetGroupBufferOp::verify() { return checkBudgetGroup(*this); }

LogicalResult CopyOp::verify() {
  auto bytes = static_cast<int64_t>(getBytes());
  if (bytes % BufferOp::kAlignment != 0)
    return emitOpError() << "expects bytes to be a multiple of " << BufferOp::kAlignment
                         << ", but got " << bytes;
  return checkRange(*this, "bytes", bytes, BufferOp::kAlignment, kMaxScratchBytes);
}

LogicalResult ListByDepthOp::verify() {
  return checkRange(*this, "the number of units times refinement_bits",
                    std::ssize(getUnits()) * getRefinementBits(), 1, CodeTables::kMaxBits);
}

LogicalResult PackRunOp::verify() {
  if (getRun() % 4 != 0)
    return emitOpError() << "expects run to be a multiple of 4, but got " << getRun();
  return checkRange(*this, "range", getRange(), 1,
                    getPacked().getType().getElementType().isInteger(8) ? 128 : 32768);
}

LogicalResult StreamOp::verify() {
  if (!getCodes().getCache().getLayout())
    return emitOpError() << "expects codes with a layout, but got " << getCodes();
  if (!getQueue().empty() && getQueue().size() != 2)
    return emitOpError() << "expects a queue of 2 buffers, but got " << getQueue().size();
  return success();
}

StreamOp MultiplyRunOp::getStream() { return (*this)->getParentOfType<StreamOp>(); }

LogicalResult MultiplyRunOp::verify() {
  if (!getStream())
    return emitOpError() << "must be inside readkv.stream";
  if (failed(checkRange(*this, "heads", getHeads(), 1, kMaxGroupSize)) ||
      failed(checkRange(*this, "the number of depths", std::ssize(getDepths()), 1,
                        CodeTables::kMaxBits)))
    return failure();
  if (getBounds().size() != getDepths().size() + 1)
    return emitOpError() << "expects one more bound than its " << getDepths().size()
                         << " depths, but got " << getBounds().size();
  CodeAttr code = getStream().getCodes().getCode();
  int step = code.getRefinementBits();
  int maxDepth =
      std::min(code.getBits(), isWide() ? CodeTables::kMaxBits : code.getMaxNarrowDepth());
  if (!llvm::all_of(getDepths(), [&](int depth) {
        return depth >= 1 && depth <= maxDepth && depth % step == 0;
      }))
    return emitOpError() << "expects depths from " << step << " to " << maxDepth << " in steps of "
                         << step;
  return success();
}

LogicalResult CodeFieldsOp::verify() {
  uint64_t field = uint64_t{getNumResults()} * getDigit();
  if (field != 4 && field != 8)
    return emitOpError() << "expects results that make fields of 4 or 8 bits, but they make "
                         << field;
  if (getFirst() >= getLast() || getLast() > getDigits().size() * getDigit() ||
      getLast() - getFirst() > field)
    return emitOpError() << "expects a range of bits that lies in its digits and fits a field";
  if (getSwizzled() && (getDigit() != 1 || getFirst() != 0))
    return emitOpError() << "expects digit = 1 and first = 0 with 'swizzled'";
  return success();
}

LogicalResult MoveBitsOp::verify() {
  for (int source : getSources())
    if (failed(checkRange(*this, "sources", source, -1, 7)))
      return failure();
  return success();
}

LogicalResult LookupOp::verify() {
  return getTable().empty() ? emitOpError("expects a table with at least one entry") : success();
}

LogicalResult DotOp::verify() {
  return getWide() && getPairs() ? emitOpError("cannot be both wide and in pairs") : success();
}

/// Checks that `lanes` has an element count that a subgroup can have.
static LogicalResult checkLaneVector(Operation *op, VectorType lanes) {
  if (lanes.getNumElements() >= 4 && llvm::isPowerOf2_64(lanes.getNumElements()))
    return success();
  return op->emitOpError()
         << "expects a vector whose length is a power of two of at least 4, but got " << lanes;
}

LogicalResult AtomicIncrementOp::verify() { return checkLaneVector(*this, getIndices().getType()); }

LogicalResult BucketAppendOp::verify() {
  return success(succeeded(checkLaneVector(*this, getKeys().getType())) &&
                 succeeded(checkRange(*this, "count", getCount(), 1, CodeTables::kMaxBits)));
}
