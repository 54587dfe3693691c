#include "readkv/Dialect/ReadKV.h"

using namespace mlir;
using namespace mlir::readkv;

static LogicalResult checkUniformCodes(Operation *op, CodesType codes, int64_t heads = 1) {
  if (!codes.getCode().isUniform() || !codes.getCache().getLayout())
    return op->emitOpError() << "expects uniform codes with a layout, but got " << codes;
  if (heads < 1 || heads > kMaxGroupSize)
    return op->emitOpError() << "expects 1 to " << kMaxGroupSize << " heads, but got " << heads;
  return success();
}

LogicalResult ListDigitsOp::verify() {
  if (getRefines() && !getDepths())
    return emitOpError() << "expects depths with 'refines'";
  return checkUniformCodes(*this, getCodes());
}

LogicalResult PackDigitWeightsOp::verify() {
  return checkUniformCodes(*this, getCodes(), getHeads());
}

LogicalResult MultiplyDigitsOp::verify() {
  return checkUniformCodes(*this, getCodes(), getHeads());
}
