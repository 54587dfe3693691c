// Integer arithmetic. The library is built with -fwrapv, so signed overflow wraps as in PTX.
#include "ops/Lanewise.h"

#include <algorithm>
#include <limits>

namespace ptxsim {
namespace {

template <class T>
struct Widen;
template <>
struct Widen<int16_t> : std::type_identity<int32_t> {};
template <>
struct Widen<uint16_t> : std::type_identity<uint32_t> {};
template <>
struct Widen<int32_t> : std::type_identity<int64_t> {};
template <>
struct Widen<uint32_t> : std::type_identity<uint64_t> {};
template <>
struct Widen<int64_t> : std::type_identity<__int128_t> {};
template <>
struct Widen<uint64_t> : std::type_identity<__uint128_t> {};
template <class T>
using Wide = typename Widen<T>::type;

template <class T>
Wide<T> multiplyWide(T a, T b) {
  return Wide<T>{a} * Wide<T>{b};
}

/// Binds `Operation`, which takes the mode and two integers, for scalars or for .s16x2 and .u16x2.
template <class Operation>
void decodeScalarOrPacked(Decoder &d, Type type, Operation) {
  dispatchInteger(d, type.element(), [&]<class T>(T) {
    if (!type.packed)
      decodeLanewise(d, [](Mode mode, T a, T b) -> T { return Operation()(mode, a, b); });
    else if constexpr (sizeof(T) == 2)
      decodeLanewise(d, [](Mode mode, uint32_t a, uint32_t b) {
        const auto half = [&](int shift) -> uint32_t {
          return static_cast<uint16_t>(Operation()(mode, T(a >> shift), T(b >> shift)));
        };
        return half(0) | half(16) << 16;
      });
  });
}

template <int Sign>
void decodeAdd(Decoder &d) {
  const Type type = d.takeType();
  if (type == Type{Type::Signed, 32} && d.takeModifier("sat"))
    return decodeLanewise(d, [](int32_t a, int32_t b) -> int32_t {
      return std::clamp<int64_t>(a + Sign * int64_t{b}, INT32_MIN, INT32_MAX);
    });
  decodeScalarOrPacked(d, type, [](Mode, auto a, auto b) { return a + Sign * b; });
}

/// mul is mad with an addend of zero.
template <class Result, class Function>
void bindMultiply(Decoder &d, Function function) {
  if (d.getOpcode() == "mad")
    return decodeLanewise(d, function);
  setLanewiseHandler(d, function);
  const Type result{Type::Bits, kBits<Result>};
  const Type factor = d.peekType();
  d.takeOutput(result);
  d.takeInput(factor);
  d.takeInput(factor);
  d.addLiteralInput(0, result);
}

void decodeMultiply(Decoder &d) {
  enum Part { Low, High, Whole };
  const int part = d.requireOneOf({"lo", "hi", "wide"});
  dispatchInteger(d, d.peekType(), [&]<class T>(T) {
    using U = std::make_unsigned_t<T>;
    if (part == Low)
      bindMultiply<U>(d, [](U a, U b, U c) -> U { return a * b + c; });
    else if (part == High)
      bindMultiply<T>(d, [](T a, T b, T c) -> T { return (multiplyWide(a, b) >> kBits<T>)+c; });
    else if constexpr (sizeof(T) < 8)
      bindMultiply<Wide<T>>(d,
                            [](T a, T b, Wide<T> c) -> Wide<T> { return multiplyWide(a, b) + c; });
    else
      d.rejectType();
  });
  d.takeType();
}

/// PTX leaves division by zero unspecified. The simulator returns all ones.
template <bool Remainder>
void decodeDivide(Decoder &d) {
  dispatchInteger(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d, [](T a, T b) -> T {
      if (b == 0)
        return ~T{0};
      if (std::is_signed_v<T> && b == T(-1))
        return Remainder ? 0 : -a;
      return Remainder ? a % b : a / b;
    });
  });
}

template <bool Max>
void decodeMinMax(Decoder &d) {
  const Type type = d.takeType();
  d.instruction.mode.relu = type.kind == Type::Signed && type.bits == 32 && d.takeModifier("relu");
  decodeScalarOrPacked(d, type, []<class T>(Mode mode, T a, T b) {
    const T lowerBound = mode.relu ? 0 : std::numeric_limits<T>::min();
    return std::max(lowerBound, Max ? std::max(a, b) : std::min(a, b));
  });
}

template <bool OnlyIfNegative>
void decodeNegate(Decoder &d) {
  dispatchUnsigned(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d,
                   [](std::make_signed_t<T> a) -> T { return OnlyIfNegative && a > 0 ? a : -a; });
  });
}

void decodeAbsoluteDifference(Decoder &d) {
  dispatchInteger(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d, [](T a, T b, T c) -> T { return c + (a < b ? b - a : a - b); });
  });
}

/// Element `index` of a word of `Bits`-bit elements.
template <int Bits>
int32_t extractElement(uint32_t word, int index, bool isSigned) {
  const uint32_t top = word << (32 - Bits * (index + 1));
  return isSigned ? static_cast<int32_t>(top) >> (32 - Bits)
                  : static_cast<int32_t>(top >> (32 - Bits));
}

/// dp4a and dp2a. Mode::table holds the signedness of a and b, Mode::operation b's first byte.
template <int Terms>
void decodeDotProduct(Decoder &d) {
  Mode &mode = d.instruction.mode;
  if (Terms == 2)
    mode.operation = 2 * d.requireOneOf({"lo", "hi"});
  for (const int operand : {0, 1})
    mode.table |= (d.takeType().kind == Type::Signed) << operand;
  decodeLanewise(d, [](Mode mode, uint32_t a, uint32_t b, int32_t sum) {
    for (int i = 0; i < Terms; ++i)
      sum += extractElement<32 / Terms>(a, i, mode.table & 1) *
             extractElement<8>(b, mode.operation + i, mode.table & 2);
    return sum;
  });
}

constexpr Opcode kOpcodes[] = {
    {"add", decodeAdd<1>},
    {"sub", decodeAdd<-1>},
    {"mul", decodeMultiply},
    {"mad", decodeMultiply},
    {"div", decodeDivide<false>},
    {"rem", decodeDivide<true>},
    {"min", decodeMinMax<false>},
    {"max", decodeMinMax<true>},
    {"neg", decodeNegate<false>},
    {"abs", decodeNegate<true>},
    {"sad", decodeAbsoluteDifference},
    {"dp4a", decodeDotProduct<4>},
    {"dp2a", decodeDotProduct<2>},
};

} // namespace

std::span<const Opcode> getIntegerOpcodes() { return kOpcodes; }

} // namespace ptxsim
