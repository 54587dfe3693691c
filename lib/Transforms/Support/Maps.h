#ifndef READKV_TRANSFORMS_SUPPORT_MAPS_H
#define READKV_TRANSFORMS_SUPPORT_MAPS_H

#include "Support/Builder.h"

namespace mlir::readkv {

/// The arguments of a map's body.
struct Elements {
  Vals inputs;
  Val row, column;
  Val operator[](size_t input) const { return inputs[input]; }
};

/// Builds a `readkv.map` over the shape that `inputs` and `shape` broadcast to.
Vals buildMap(Builder &b, ArrayRef<Reduction> kinds, ArrayRef<Value> inputs,
              function_ref<Vals(const Elements &)> body, std::array<int64_t, 2> shape = {1, 1});

/// The same, with one result.
Val buildReduction(Builder &b, Reduction kind, ArrayRef<Value> inputs,
                   function_ref<Val(const Elements &)> body);
Val buildElementwise(Builder &b, ArrayRef<Value> inputs, function_ref<Val(const Elements &)> body);

/// Builds a `readkv.splits` around the ops that `body` creates, and returns its stacked results.
Vals buildSplits(Builder &b, function_ref<Vals()> body);

/// 0 for a finite `number`, and NaN otherwise. Adding it propagates a non-finite input to a result.
inline Val zeroOrNaN(Val number) { return number * 0.0; }

/// A product that LLVM may reassociate, to hoist loop-invariant factors.
inline Val multiplyReassociable(Val left, Val right) {
  return left.getBuilder().make<arith::MulFOp>(
      left, right, arith::FastMathFlags::reassoc | arith::FastMathFlags::nsz);
}

/// `exp2` with a relative error of at most 4%. NaN may give 0.
inline Val approximateExp2(Val exponent) {
  return exponent.getBuilder().make<math::Exp2Op>(exponent, arith::FastMathFlags::afn);
}

/// `max` with an unspecified result if `left` is NaN, which saves an instruction on a GPU.
inline Val maxNumber(Val left, Val right) {
  Builder &b = left.getBuilder();
  return b.capabilities.hasMaxNumber ? b.make<arith::MaxNumFOp>(left, right) : max(left, right);
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kLowestFloat = std::numeric_limits<float>::lowest();

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_MAPS_H
