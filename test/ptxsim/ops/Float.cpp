// Floating-point arithmetic. The .approx instructions are computed to the host's full precision,
// so a GPU differs in the last bits.
#include "ops/Formats.h"
#include "ops/Lanewise.h"

namespace ptxsim {
namespace {

/// The modifiers that an opcode may have, besides .ftz.
enum Allowed : unsigned { Rounded = 1, Saturated = 2, Approximate = 4, Relu = 8, NanAware = 16 };

template <class T, size_t>
using Repeat = T;

/// A 16-bit operation always runs on both halves of a vector register. For a scalar, the upper half
/// is unused.
template <class Format, class Operation, bool HasPairs, size_t... Index>
void setArithmetic(Decoder &d, Type type, std::index_sequence<Index...>) {
  using Storage = typename Format::Storage;
  static constexpr auto apply =
      [](Mode mode, Repeat<Storage, Index>... inputs) __attribute__((always_inline)) {
        return Format::encode(mode, Operation()(mode, Format::decode(mode, inputs)...));
      };
  if constexpr (kIsNarrow<Format>) {
    setLanewiseHandler(d, [](Mode mode, Repeat<uint32_t, Index>... pairs) -> uint32_t {
      return apply(mode, pairs...) | uint32_t{apply(mode, pairs >> 16 ...)} << 16;
    });
  } else {
    setLanewiseHandler(d, apply);
    if constexpr (HasPairs && std::is_same_v<Format, Single>) {
      if (type.packed)
        setLanewiseHandler(d, [](Mode mode, Repeat<uint64_t, Index>... pairs) {
          const auto half = [&](int shift) {
            return std::bit_cast<uint32_t>(
                apply(mode, std::bit_cast<float>(static_cast<uint32_t>(pairs >> shift))...));
          };
          return packOutputs(half(0), half(32));
        });
    }
    useHostRounding(d.instruction);
  }
}

template <size_t Arity, unsigned Modifiers, auto Operation>
void decodeArithmetic(Decoder &d) {
  Mode &mode = d.instruction.mode;
  mode.flush = d.takeModifier("ftz");
  mode.saturate = (Modifiers & Saturated) && d.takeModifier("sat");
  mode.relu = (Modifiers & Relu) && d.takeModifier("relu");
  mode.propagateNan = (Modifiers & NanAware) && d.takeModifier("NaN");
  const bool rounded = (Modifiers & Rounded) && takeRounding(d);
  if ((Modifiers & Approximate) && !rounded)
    d.requireOneOf({"approx", "full"});

  const Type type = d.takeType();
  constexpr bool kHasPairs = Modifiers & Saturated; // The same opcodes have .f32x2.
  dispatchFormat(d, kHasPairs ? type.element() : type, [&]<class Format>(Format) {
    setArithmetic<Format, decltype(Operation), kHasPairs>(d, type,
                                                          std::make_index_sequence<Arity>());
  });
  d.takeOutput(type);
  for (size_t i = 0; i < Arity; ++i)
    d.takeInput(type);
}

/// Zeros are ordered by sign, and a NaN operand is ignored unless .NaN is set.
template <bool Max>
constexpr auto kMinMax = [](Mode mode, auto a, auto b) {
  const bool firstIsLess = a == b ? std::signbit(a) : a < b;
  const bool pickFirst = std::isnan(a)   ? mode.propagateNan
                         : std::isnan(b) ? !mode.propagateNan
                                         : firstIsLess != Max;
  return pickFirst ? a : b;
};

template <bool Max>
constexpr auto kMinMaxOfThree = [](Mode mode, auto a, auto b, auto c) {
  return kMinMax<Max>(mode, kMinMax<Max>(mode, a, b), c);
};

template <bool Max>
void decodeMinMax(Decoder &d) {
  if (d.getRemainingOperandCount() < 4)
    return decodeArithmetic<2, NanAware, kMinMax<Max>>(d);
  d.requireTarget(100);
  decodeArithmetic<3, NanAware, kMinMaxOfThree<Max>>(d);
}

constexpr auto kAdd = [](Mode, auto a, auto b) { return a + b; };
constexpr auto kSubtract = [](Mode, auto a, auto b) { return a - b; };
constexpr auto kMultiply = [](Mode, auto a, auto b) { return a * b; };
constexpr auto kDivide = [](Mode, auto a, auto b) { return a / b; };
constexpr auto kFma = [](Mode, auto a, auto b, auto c) { return std::fma(a, b, c); };
constexpr auto kCopySign = [](Mode, auto sign, auto a) { return std::copysign(a, sign); };
constexpr auto kNegate = [](Mode, auto a) { return -a; };
constexpr auto kAbsolute = [](Mode, auto a) { return std::fabs(a); };
constexpr auto kReciprocal = [](Mode, auto a) { return 1 / a; };
constexpr auto kSqrt = [](Mode, auto a) { return std::sqrt(a); };
constexpr auto kRsqrt = [](Mode, auto a) { return 1 / std::sqrt(a); };
constexpr auto kExp2 = [](Mode, auto a) { return std::exp2(a); };
constexpr auto kLog2 = [](Mode, auto a) { return std::log2(a); };
constexpr auto kTanh = [](Mode, auto a) { return std::tanh(a); };
constexpr auto kSine = [](Mode, auto a) { return std::sin(a); };
constexpr auto kCosine = [](Mode, auto a) { return std::cos(a); };

void decodeClassTest(Decoder &d) {
  enum Class : uint8_t { Normal = 1, Subnormal = 2, Infinite = 4, Nan = 8 };
  constexpr uint8_t kClasses[] = {
      Normal | Subnormal, Infinite, Normal | Subnormal | Infinite, Nan, Normal, Subnormal};
  d.instruction.mode.table = kClasses[d.requireOneOf(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"})];
  const auto bind = [&]<class T>(T) {
    decodeLanewise(d, [](Mode mode, T a) -> bool {
      // PTX counts zero as normal.
      const bool isSubnormal = a != 0 && std::fabs(a) < std::numeric_limits<T>::min();
      return mode.table & (std::isnan(a)   ? Nan
                           : std::isinf(a) ? Infinite
                           : isSubnormal   ? Subnormal
                                           : Normal);
    });
  };
  d.requireOneOf({"f32", "f64"}) == 0 ? bind(0.0F) : bind(0.0);
}

constexpr Opcode kOpcodes[] = {
    {"add", decodeArithmetic<2, Rounded | Saturated, kAdd>},
    {"sub", decodeArithmetic<2, Rounded | Saturated, kSubtract>},
    {"mul", decodeArithmetic<2, Rounded | Saturated, kMultiply>},
    {"fma", decodeArithmetic<3, Rounded | Saturated | Relu, kFma>},
    {"mad", decodeArithmetic<3, Rounded | Saturated, kFma>},
    {"div", decodeArithmetic<2, Rounded | Approximate, kDivide>},
    {"min", decodeMinMax<false>},
    {"max", decodeMinMax<true>},
    {"copysign", decodeArithmetic<2, 0, kCopySign>},
    {"neg", decodeArithmetic<1, 0, kNegate>},
    {"abs", decodeArithmetic<1, 0, kAbsolute>},
    {"rcp", decodeArithmetic<1, Rounded | Approximate, kReciprocal>},
    {"sqrt", decodeArithmetic<1, Rounded | Approximate, kSqrt>},
    {"rsqrt", decodeArithmetic<1, Approximate, kRsqrt>},
    {"ex2", decodeArithmetic<1, Approximate, kExp2>},
    {"lg2", decodeArithmetic<1, Approximate, kLog2>},
    {"tanh", decodeArithmetic<1, Approximate, kTanh>},
    {"sin", decodeArithmetic<1, Approximate, kSine>},
    {"cos", decodeArithmetic<1, Approximate, kCosine>},
    {"testp", decodeClassTest},
};

} // namespace

std::span<const Opcode> getFloatOpcodes() { return kOpcodes; }

} // namespace ptxsim
