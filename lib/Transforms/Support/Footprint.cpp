#include "Support/Footprint.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::readkv {

/// The buffer or array of which `memory` is a view.
static Value findAllocation(Value memory) {
  Operation *view = memory.getDefiningOp();
  return view && view->getNumOperands() > 0 && isa<MemRefType>(view->getOperand(0).getType())
             ? findAllocation(view->getOperand(0))
             : memory;
}

static bool mayWrite(Operation *op, Value memory) {
  auto interface = dyn_cast<MemoryEffectOpInterface>(op);
  if (!interface)
    return true;
  SmallVector<MemoryEffects::EffectInstance> effects;
  interface.getEffects(effects);
  return llvm::any_of(effects, [&](const MemoryEffects::EffectInstance &effect) {
    return isa<MemoryEffects::Write>(effect.getEffect()) &&
           (!effect.getValue() || effect.getValue() == memory);
  });
}

Footprint computeFootprint(Operation *root) {
  Footprint footprint;
  root->walk([&](Operation *op) {
    bool takesAddress = isa<memref::ExtractAlignedPointerAsIndexOp>(op);
    if (op->getNumRegions() > 0 || (isMemoryEffectFree(op) && !takesAddress))
      return;
    for (Value operand : op->getOperands()) {
      if (!isa<MemRefType>(operand.getType()))
        continue;
      Value allocation = findAllocation(operand);
      // Lowerings take the address of a caller's array only to copy from it.
      bool isRead = takesAddress ? !allocation.getDefiningOp<BufferOp>()
                                 : isa<PrefetchOp>(op) || !mayWrite(op, operand);
      (isRead ? footprint.reads : footprint.writes).insert(allocation);
    }
  });
  return footprint;
}

} // namespace mlir::readkv
