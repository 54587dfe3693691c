// A host kernel imports no symbol, so it must not call libm or the compiler's runtime library.
#include "CPU/CPUBackend.h"
#include "CPU/Features.h"
#include "Support/Builder.h"
#include "Support/Legality.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDCPUMATH
#include "readkv/Transforms/Passes.h.inc"

/// The difference between the exponent biases of float32 and float16, shifted to the exponent
/// field.
static constexpr int kHalfRebias = (127 - 15) << kMantissaBits;

/// The bits of a float are a piecewise linear approximation of its logarithm. The offset centers
/// the error.
static Val interpolateExp2(Val exponent) {
  Builder &b = exponent.getBuilder();
  constexpr double kOffset = (127 - 0.043) * kOctave;
  Val bits = min(max(0.0, fma(exponent, kOctave, kOffset)), static_cast<double>(kInfinityBits));
  return bits.to(b.getI32Type()).bitcast(b.getF32Type());
}

/// The relative error is at most 3e-7. Results below 2^-126 are 0.
static void expandExp2(Builder &b, math::Exp2Op op) {
  if (op.getFastmath() == arith::FastMathFlags::afn)
    return replaceOp(op, interpolateExp2(b(op.getOperand())));
  // Leaves the biased exponent in the low bits.
  constexpr double kExponentRoundingBias = kRoundingBias + 127.0;
  Val x = clamp(b(op.getOperand()), -127.0, 128.0);
  Val rounded = x + kExponentRoundingBias, fraction = x - (rounded - kExponentRoundingBias);
  Val power = b.materialize(1.32764719e-3, x.getType());
  for (double coefficient : {9.67554133e-3, 5.55071327e-2, 0.240221197, 0.693146967, 1.0})
    power = fma(fraction, power, coefficient);
  Val octave = (rounded.bitcast(b.getI32Type()) << kMantissaBits).bitcast(b.getF32Type());
  replaceOp(op, power * octave);
}

static bool hasFloat16Conversion(Builder &b) {
  return b.target.hasFeature("f16c") || isAArch64(b.target);
}

static void expandWidening(Builder &b, arith::ExtFOp op) {
  Val input = b(op.getIn());
  Type i32 = b.getI32Type(), f32 = b.getF32Type();
  if (!input.getElementType().isBF16() &&
      (!input.getElementType().isF16() || hasFloat16Conversion(b)))
    return;
  Val bits = input.bitcast(b.getI16Type()).to(i32), wide = bits << 16;
  if (input.getElementType().isF16()) {
    Val magnitude = bits & 0x7fff, shifted = magnitude << 13;
    Val subnormal = (magnitude.to(f32) * 0x1p-24).bitcast(i32);
    Val normal = select(magnitude >= 0x7c00, shifted | kInfinityBits, shifted + kHalfRebias);
    wide = (wide & 0x80000000U) | select(magnitude < 0x400, subnormal, normal);
  }
  replaceOp(op, wide.bitcast(f32).to(getElementTypeOrSelf(op.getType())));
}

/// Drops the low `bits` bits, rounding to nearest and ties to even.
static Val shiftRightToNearestEven(Val number, int bits) {
  return (number + ((number >> bits & 1) + ((1 << (bits - 1)) - 1))) >> bits;
}

static void expandNarrowing(Builder &b, arith::TruncFOp op) {
  Type type = getElementTypeOrSelf(op.getType()), i32 = b.getI32Type();
  if (!type.isBF16() && (!type.isF16() || hasFloat16Conversion(b)))
    return;
  Val input = b(op.getIn()).to(b.getF32Type()), bits = input.bitcast(i32);
  Val magnitude = min(bits & 0x7fffffff, kInfinityBits),
      narrow = shiftRightToNearestEven(magnitude, 16);
  if (type.isF16()) {
    Val subnormal = (abs(input) + 0.5).bitcast(i32) - std::bit_cast<int>(0.5F);
    Val normal = min(shiftRightToNearestEven(max(magnitude - kHalfRebias, 0), 13), 0x7c00);
    narrow = select(abs(input) < 0x1p-14, subnormal, normal);
  }
  narrow = select(isEqual(input, input), narrow | (bits >> 16 & 0x8000), 0x7fff);
  replaceOp(op, narrow.to(b.getI16Type()).bitcast(type));
}

namespace {
struct ExpandCPUMath : impl::ExpandCPUMathBase<ExpandCPUMath> {
  void runOnOperation() override {
    if (failed(requireBackend(getOperation(), getCPUBackend())) ||
        failed(verifyLowering(getOperation(), Lowering::Functions)))
      return signalPassFailure();
    rewriteEach(getOperation(), expandExp2);
    rewriteEach(getOperation(), expandWidening);
    rewriteEach(getOperation(), expandNarrowing);
  }
};
} // namespace
} // namespace mlir::readkv
