// A value wrapper with operators, so that code that builds arithmetic reads as a formula.
#ifndef READKV_TRANSFORMS_SUPPORT_VAL_H
#define READKV_TRANSFORMS_SUPPORT_VAL_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"

#include <variant>

namespace mlir::readkv {

class Builder;

/// A scalar or vector, with the builder that creates ops on it.
class Val : public Value {
public:
  Val() = default;
  Val(Builder &builder, Value value) : Value(value), builder(&builder) {}

  Builder &getBuilder() const { return *builder; }
  Type getElementType() const { return getElementTypeOrSelf(getType()); }
  bool isFloat() const { return isa<FloatType>(getElementType()); }
  /// The number of elements, or 0 for a scalar.
  int64_t getWidth() const;

  /// Converts the value to another element type. Integers are signed, except for i1.
  Val to(Type element) const;
  /// Reinterprets the bits as another element type.
  Val bitcast(Type element) const;
  Val operator[](int64_t position) const;

private:
  Builder *builder = nullptr;
};

using Vals = SmallVector<Val>;

/// A value, or a literal that takes the type of the other operand.
struct Operand : std::variant<Val, int64_t, double> {
  Operand(Val value) : variant(value) {}
  Operand(std::integral auto number) : variant(static_cast<int64_t>(number)) {}
  Operand(std::floating_point auto number) : variant(static_cast<double>(number)) {}
};

// A scalar operand is broadcast to the width of a vector operand. Integer +, - and * must not
// overflow. /, % and >> need non-negative integers. Comparisons are signed, and false for NaN.
Val operator+(Operand left, Operand right);
Val operator-(Operand left, Operand right);
Val operator*(Operand left, Operand right);
Val operator/(Operand left, Operand right);
Val operator%(Operand left, Operand right);
Val operator&(Operand left, Operand right);
Val operator|(Operand left, Operand right);
Val operator^(Operand left, Operand right);
Val operator<<(Operand left, Operand right);
Val operator>>(Operand left, Operand right);
Val operator<(Operand left, Operand right);
Val operator<=(Operand left, Operand right);
Val operator>(Operand left, Operand right);
Val operator>=(Operand left, Operand right);
Val isEqual(Operand left, Operand right);
Val addWrapping(Operand left, Operand right);
/// `min` and `max` give `left` if either is NaN.
Val min(Operand left, Operand right);
Val max(Operand left, Operand right);
Val clamp(Val value, Operand low, Operand high);
Val select(Val condition, Operand ifTrue, Operand ifFalse);
Val fma(Val left, Operand right, Operand addend);
Val abs(Val value);
Val exp2(Val value);
Val log2(Val value);
Val sqrt(Val value);
Val ceilDiv(Val dividend, int64_t divisor);
/// Whether `0 <= value < limit`.
Val isInRange(Val value, Operand limit);
/// Reductions over a vector's elements, none of which may be NaN for `reduceMax`.
Val reduceSum(Val vector);
Val reduceMax(Val vector);

/// The float32 format. Adding `kOctave` to the bits of a normal number doubles it.
constexpr int kMantissaBits = 23, kOctave = 1 << kMantissaBits, kInfinityBits = 0x7f800000;
/// Adding this float, whose ULP is 1, leaves the nearest integer in the low mantissa bits.
constexpr float kRoundingBias = 0x1.8p23;

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_VAL_H
