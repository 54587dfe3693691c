#include "Support/Builder.h"

namespace mlir::readkv {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

static Type getTypeWithWidth(Type element, int64_t width) {
  return width ? VectorType::get(width, element) : element;
}

int64_t Val::getWidth() const {
  auto vector = dyn_cast<VectorType>(getType());
  return vector ? vector.getNumElements() : 0;
}

Val Val::to(Type target) const {
  Type source = getElementType(), type = getTypeWithWidth(target, getWidth());
  if (source == target)
    return *this;
  if (source.isIndex() || target.isIndex())
    return builder->make<arith::IndexCastOp>(type, *this);
  bool widens = source.getIntOrFloatBitWidth() < target.getIntOrFloatBitWidth();
  if (isFloat() && isa<FloatType>(target))
    return widens ? builder->make<arith::ExtFOp>(type, *this)
                  : builder->make<arith::TruncFOp>(type, *this);
  if (isFloat())
    return builder->make<arith::FPToSIOp>(type, *this);
  if (isa<FloatType>(target))
    return builder->make<arith::SIToFPOp>(type, *this);
  if (source.isInteger(1))
    return builder->make<arith::ExtUIOp>(type, *this);
  return widens ? builder->make<arith::ExtSIOp>(type, *this)
                : builder->make<arith::TruncIOp>(type, *this);
}

Val Val::bitcast(Type target) const {
  int64_t from = getElementType().getIntOrFloatBitWidth(), to = target.getIntOrFloatBitWidth();
  if (from == to)
    return builder->make<arith::BitcastOp>(getTypeWithWidth(target, getWidth()), *this);
  Val vector = getWidth() ? *this : builder->splat(*this, 1);
  return builder->make<vector::BitCastOp>(getTypeWithWidth(target, vector.getWidth() * from / to),
                                          vector);
}

Val Val::operator[](int64_t position) const {
  return builder->make<vector::ExtractOp>(*this, position);
}

/// Converts all operands to the element type of the first `Val`, and the width of the widest.
static Vals unifyTypes(ArrayRef<Operand> operands, int64_t width = 0) {
  Val prototype;
  for (const Operand &operand : operands)
    if (const Val *value = std::get_if<Val>(&operand)) {
      prototype = prototype ? prototype : *value;
      width = std::max(width, value->getWidth());
    }
  return llvm::map_to_vector<3>(operands, [&](const Operand &operand) {
    return prototype.getBuilder().materialize(operand,
                                              getTypeWithWidth(prototype.getElementType(), width));
  });
}

template <typename IntOp, typename FloatOp = IntOp, typename... Flags>
static Val createBinary(const Operand &left, const Operand &right, Flags... flags) {
  Vals operands = unifyTypes({left, right});
  Builder &b = operands[0].getBuilder();
  return operands[0].isFloat() ? b.make<FloatOp>(operands[0], operands[1])
                               : b.make<IntOp>(operands[0], operands[1], flags...);
}

static Val createCompare(CmpIPredicate ints, CmpFPredicate floats, const Operand &left,
                         const Operand &right) {
  Vals operands = unifyTypes({left, right});
  Builder &b = operands[0].getBuilder();
  return operands[0].isFloat() ? b.make<arith::CmpFOp>(floats, operands[0], operands[1])
                               : b.make<arith::CmpIOp>(ints, operands[0], operands[1]);
}

static constexpr auto kNoWrap = arith::IntegerOverflowFlags::nsw;

Val operator+(Operand left, Operand right) {
  return createBinary<arith::AddIOp, arith::AddFOp>(left, right, kNoWrap);
}
Val operator-(Operand left, Operand right) {
  return createBinary<arith::SubIOp, arith::SubFOp>(left, right, kNoWrap);
}
Val operator*(Operand left, Operand right) {
  return createBinary<arith::MulIOp, arith::MulFOp>(left, right, kNoWrap);
}
Val operator/(Operand left, Operand right) {
  return createBinary<arith::DivUIOp, arith::DivFOp>(left, right);
}
Val operator%(Operand left, Operand right) { return createBinary<arith::RemUIOp>(left, right); }
Val operator&(Operand left, Operand right) { return createBinary<arith::AndIOp>(left, right); }
Val operator|(Operand left, Operand right) { return createBinary<arith::OrIOp>(left, right); }
Val operator^(Operand left, Operand right) { return createBinary<arith::XOrIOp>(left, right); }
Val operator<<(Operand left, Operand right) { return createBinary<arith::ShLIOp>(left, right); }
Val operator>>(Operand left, Operand right) { return createBinary<arith::ShRUIOp>(left, right); }
Val operator<(Operand left, Operand right) {
  return createCompare(CmpIPredicate::slt, CmpFPredicate::OLT, left, right);
}
Val operator<=(Operand left, Operand right) {
  return createCompare(CmpIPredicate::sle, CmpFPredicate::OLE, left, right);
}
Val operator>(Operand left, Operand right) { return right < left; }
Val operator>=(Operand left, Operand right) { return right <= left; }
Val isEqual(Operand left, Operand right) {
  return createCompare(CmpIPredicate::eq, CmpFPredicate::OEQ, left, right);
}

Val addWrapping(Operand left, Operand right) {
  return createBinary<arith::AddIOp, arith::AddFOp>(left, right);
}

Val isInRange(Val value, Operand limit) {
  return createCompare(CmpIPredicate::ult, CmpFPredicate::OLT, value, limit);
}

Val min(Operand left, Operand right) {
  Vals operands = unifyTypes({left, right});
  return operands[0].isFloat() ? select(operands[1] < operands[0], operands[1], operands[0])
                               : createBinary<arith::MinSIOp>(operands[0], operands[1]);
}

Val max(Operand left, Operand right) {
  Vals operands = unifyTypes({left, right});
  return operands[0].isFloat() ? select(operands[1] > operands[0], operands[1], operands[0])
                               : createBinary<arith::MaxSIOp>(operands[0], operands[1]);
}

Val clamp(Val value, Operand low, Operand high) { return min(max(value, low), high); }

Val select(Val condition, Operand ifTrue, Operand ifFalse) {
  Vals operands = unifyTypes({ifTrue, ifFalse}, condition.getWidth());
  return condition.getBuilder().make<arith::SelectOp>(condition, operands[0], operands[1]);
}

Val fma(Val left, Operand right, Operand addend) {
  Vals operands = unifyTypes({left, right, addend});
  return left.getBuilder().make<math::FmaOp>(operands[0], operands[1], operands[2]);
}

Val abs(Val value) { return value.getBuilder().make<math::AbsFOp>(value); }
Val exp2(Val value) { return value.getBuilder().make<math::Exp2Op>(value); }
Val log2(Val value) { return value.getBuilder().make<math::Log2Op>(value); }
Val sqrt(Val value) { return value.getBuilder().make<math::SqrtOp>(value); }

Val ceilDiv(Val dividend, int64_t divisor) { return (dividend + (divisor - 1)) / divisor; }

Val reduceSum(Val vector) {
  auto flags = vector.isFloat() ? arith::FastMathFlags::reassoc : arith::FastMathFlags::none;
  return vector.getBuilder().make<vector::ReductionOp>(vector::CombiningKind::ADD, vector, flags);
}

Val reduceMax(Val vector) {
  if (!vector.isFloat())
    return vector.getBuilder().make<vector::ReductionOp>(vector::CombiningKind::MAXSI, vector);
  return vector.getBuilder().make<vector::ReductionOp>(vector::CombiningKind::MAXNUMF, vector,
                                                       arith::FastMathFlags::nnan);
}

} // namespace mlir::readkv
