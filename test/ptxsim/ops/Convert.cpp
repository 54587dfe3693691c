// cvt. An integer result fills its whole register, extended by its own type.
#include "ops/Formats.h"
#include "ops/Lanewise.h"

namespace ptxsim {
namespace {

template <class Visit>
void dispatchAnyInteger(Decoder &d, Type type, Visit visit) {
  if (type.bits != 8)
    return dispatchInteger(d, type, visit);
  if (type.kind == Type::Signed)
    return visit(int8_t());
  visit(uint8_t());
}

/// The bounds of an integer result are computed at run time, which avoids a handler for each type.
/// Mode::operation holds its width and Mode::table whether it is signed.
struct IntegerResult {
  explicit IntegerResult(Mode mode) : unusedBits(64 - mode.operation), isSigned(mode.table) {}

  uint64_t getMax() const { return ~uint64_t{0} >> unusedBits >> isSigned; }
  int64_t getMin() const { return isSigned ? ~getMax() : 0; }

  uint64_t wrap(uint64_t value) const {
    const uint64_t sign = isSigned ? getMax() + 1 : 0;
    return ((value & ~uint64_t{0} >> unusedBits) ^ sign) - sign;
  }
  template <class T>
  uint64_t clamp(T value) const {
    return std::cmp_less(value, getMin())      ? getMin()
           : std::cmp_greater(value, getMax()) ? getMax()
                                               : value;
  }
  uint64_t clamp(double value) const {
    if (value >= static_cast<double>(getMax()))
      return getMax();
    if (value < 0)
      return static_cast<int64_t>(std::max(value, static_cast<double>(getMin())));
    return std::isnan(value) ? 0 : static_cast<uint64_t>(value);
  }

  int unusedBits;
  bool isSigned;
};

void setIntegerResultType(Decoder &d, Type type) {
  d.instruction.mode.operation = type.bits;
  d.instruction.mode.table = type.kind == Type::Signed;
}

template <class Value>
Value roundToIntegral(Mode mode, Value value) {
  return mode.rounding == Rounding::Nearest ? std::rint(value)
         : mode.rounding == Rounding::Zero  ? std::trunc(value)
         : mode.rounding == Rounding::Down  ? std::floor(value)
                                            : std::ceil(value);
}

bool takeIntegerRounding(Decoder &d) {
  const std::optional<int> rounding = d.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  d.instruction.mode.rounding = static_cast<Rounding>(rounding.value_or(0));
  return rounding.has_value();
}

void decodeIntegerToInteger(Decoder &d, Type from) {
  dispatchAnyInteger(d, from, [&]<class T>(T) {
    if (d.instruction.mode.saturate)
      setLanewiseHandler(d, [](Mode mode, T a) { return IntegerResult(mode).clamp(a); });
    else
      setLanewiseHandler(d, [](Mode mode, T a) { return IntegerResult(mode).wrap(a); });
  });
}

void decodeFloatToInteger(Decoder &d, Type to, Type from) {
  if (!takeIntegerRounding(d))
    d.reject("needs an integer rounding modifier");
  // NaN converts to zero, or to only the top bit if either type has 64 bits.
  d.instruction.mode.propagateNan = to.bits == 64 || from == kF64;
  dispatchFormat(d, from, [&]<class Format>(Format) {
    setLanewiseHandler(d, [](Mode mode, typename Format::Storage a) {
      const double value = roundToIntegral(mode, Format::decode(mode, a));
      const IntegerResult result(mode);
      return std::isnan(value) && mode.propagateNan
                 ? result.wrap(uint64_t{1} << (mode.operation - 1))
                 : result.clamp(value);
    });
  });
}

void decodeIntegerToFloat(Decoder &d, Type to, Type from) {
  if (!takeRounding(d))
    d.reject("needs a rounding modifier");
  dispatchFormat(d, to, [&]<class Format>(Format) {
    dispatchAnyInteger(d, from, [&]<class T>(T) {
      setLanewiseHandler(d, [](Mode mode, T a) {
        // Compilers convert unsigned integers by a subtraction, which yields -0 when rounding down.
        const auto bits = Format::encode(mode, static_cast<typename Format::Value>(a));
        return a == 0 ? decltype(bits){0} : bits;
      });
    });
    if (!kIsNarrow<Format>)
      useHostRounding(d.instruction);
  });
}

/// In a conversion .ftz applies to f32 alone.
template <class Format>
Mode getModeForFormat(Mode mode) {
  mode.flush &= std::is_same_v<Format, Single>;
  return mode;
}

template <class To, class From>
auto convertFloat(Mode mode, typename From::Storage a) {
  return To::encode(getModeForFormat<To>(mode), From::decode(getModeForFormat<From>(mode), a));
}

void decodeFloatToFloat(Decoder &d, Type to, Type from) {
  if (to == from && takeIntegerRounding(d))
    return dispatchFormat(d, to, [&]<class Format>(Format) {
      setLanewiseHandler(d, [](Mode mode, typename Format::Storage a) {
        return Format::encode(mode, roundToIntegral(mode, Format::decode(mode, a)));
      });
    });
  takeRounding(d);
  d.instruction.mode.relu = to.isHalf() && d.takeModifier("relu");
  d.instruction.mode.finite = to.isHalf() && d.takeModifier("satfinite");
  dispatchFormat(d, to, [&]<class To>(To) {
    dispatchFormat(d, from, [&]<class From>(From) {
      setLanewiseHandler(
          d, [](Mode mode, typename From::Storage a) { return convertFloat<To, From>(mode, a); });
    });
    if constexpr (!kIsNarrow<To>)
      useHostRounding(d.instruction);
    else if (to.packed)
      setLanewiseHandler(d, [](Mode mode, float high, float low) -> uint32_t {
        return uint32_t{convertFloat<To, Single>(mode, high)} << 16 |
               convertFloat<To, Single>(mode, low);
      });
  });
}

/// Two saturated values go in the low bits, and a third input fills the rest.
void decodePack(Decoder &d) {
  d.require("sat");
  d.require("s32");
  const int type = d.requireOneOf({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
  const auto bits = static_cast<uint8_t>(2 << type / 2);
  setIntegerResultType(d, {type % 2 ? Type::Signed : Type::Unsigned, bits});
  setLanewiseHandler(d, [](Mode mode, int32_t high, int32_t low, uint32_t rest) -> uint32_t {
    const IntegerResult result(mode);
    const uint32_t mask = (1 << mode.operation) - 1;
    return (rest << mode.operation | (result.clamp(high) & mask)) << mode.operation |
           (result.clamp(low) & mask);
  });
  d.takeOutput(kB32);
  d.takeInput(kB32);
  d.takeInput(kB32);
  if (d.takeModifier("b32"))
    d.takeInput(kB32);
  else
    d.addLiteralInput(0);
}

void decodeConvert(Decoder &d) {
  if (d.takeModifier("pack"))
    return decodePack(d);
  const Type to = d.takeType();
  const Type from = d.takeType();
  if (from.packed || (to.packed && from != kF32))
    d.rejectType();
  d.instruction.mode.flush = d.takeModifier("ftz");
  d.instruction.mode.saturate = d.takeModifier("sat");

  d.takeOutput(to, to.isInteger() ? Decoder::WidthRule::OrWider : Decoder::WidthRule::Exact);
  d.takeInput(from, Decoder::WidthRule::OrWider);
  if (to.packed)
    d.takeInput(from);

  if (!to.isInteger())
    return from.isInteger() ? decodeIntegerToFloat(d, to, from) : decodeFloatToFloat(d, to, from);
  setIntegerResultType(d, to);
  if (d.instruction.outputCount == 1)
    d.addUnusedOutput();
  from.isInteger() ? decodeIntegerToInteger(d, from) : decodeFloatToInteger(d, to, from);
}

constexpr Opcode kOpcodes[] = {{"cvt", decodeConvert}};

} // namespace

std::span<const Opcode> getConvertOpcodes() { return kOpcodes; }

} // namespace ptxsim
