#include "LaneArithmetic.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::readkv;

bool readkv::hasSupportedScalarTypes(Operation *op) {
  // 16-bit floats are only converted or forwarded, since arithmetic on them would need a library.
  static constexpr StringRef kConversions[] = {"arith.constant", "arith.extf",   "arith.truncf",
                                               "arith.bitcast",  "arith.select", "scf.if",
                                               "scf.yield"};
  StringRef name = op->getName().getStringRef();
  bool isConversion = llvm::is_contained(kConversions, name), isMath = name.starts_with("math.");
  auto isSupported = [&](Type type) {
    if (type.isF16() || type.isBF16())
      return isConversion;
    return type.isF32() || (type.isF64() && !isMath) || type.isIndex() ||
           (type.isSignlessInteger() &&
            llvm::is_contained({1U, 8U, 16U, 32U, 64U}, type.getIntOrFloatBitWidth()));
  };
  return name != "arith.remf" && llvm::all_of(op->getResultTypes(), isSupported) &&
         llvm::all_of(op->getOperandTypes(), isSupported);
}

/// The suggested replacement for an op that is never allowed.
static StringRef getReplacement(StringRef name) {
  return StringSwitch<StringRef>(name)
      .Case("math.exp", "use math.exp2 of x * 1.442695")
      .Case("math.log", "use math.log2, times 0.693147")
      .Case("math.powf", "use math.exp2 of y * math.log2(x)")
      .Case("math.rsqrt", "divide by math.sqrt")
      .Cases({"math.floor", "math.ceil", "math.round", "math.roundeven", "math.trunc"},
             "use arith.fptosi, which rounds toward zero")
      .Case("math.clampf", "use arith.maxnumf and arith.minnumf")
      .Case("arith.remf", "convert to integers and use arith.remsi")
      .Case("func.call", "write the callee's ops inline")
      .Default("use arith ops, or math.absf, exp2, fma, log2, sqrt or tanh");
}

/// The suggested replacement for `op`, or an empty string if it is allowed in `body`.
static StringRef findCorrection(Block &body, Operation *op) {
  static constexpr StringRef kOthers[] = {"math.absf", "math.exp2", "math.fma", "math.log2",
                                          "math.sqrt", "math.tanh", "scf.if",   "scf.yield"};
  StringRef name = op->getName().getStringRef();
  if (name == "arith.remf" || !(name.starts_with("arith.") || llvm::is_contained(kOthers, name)))
    return getReplacement(name);
  if (!hasSupportedScalarTypes(op))
    return "compute with scalars of type f32, i1, i8, i16, i32 or i64";
  // The body also runs on padding, where a divisor is undefined.
  APInt divisor;
  bool dividesIntegers =
      name.contains("divsi") || name.contains("divui") || name.starts_with("arith.rem");
  if (dividesIntegers &&
      !(matchPattern(op->getOperand(1), m_ConstantInt(&divisor)) && divisor.isStrictlyPositive()))
    return "divide by a positive constant, or convert to f32 and use arith.divf";
  if (name == "scf.if" && body.getParent()->isAncestor(op->getOperand(0).getParentRegion()))
    return "use arith.select, since the condition can differ between elements";
  return {};
}

LogicalResult readkv::verifyLaneArithmetic(Block &body, StringRef context) {
  WalkResult walk = body.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
    StringRef correction = op == &body.back() ? StringRef() : findCorrection(body, op);
    if (correction.empty())
      return success();
    return op->emitOpError() << "cannot be used in " << context << "; " << correction;
  });
  return failure(walk.wasInterrupted());
}
