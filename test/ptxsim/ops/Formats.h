// The floating-point formats. Each has a Storage, as in a register, and a host type Value to
// compute in; `decode` and `encode` convert between them and apply the instruction's modifiers.
// Conditions are selects, not branches, so that loops over lanes vectorize.
#pragma once

#include "program/Decoder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace ptxsim {

/// .sat and .relu. .sat converts NaN to zero, and .relu preserves it.
template <class Value>
inline Value clampToRange(Mode mode, Value value) {
  const Value unit = value > 0 ? std::min(value, Value{1}) : 0;
  return mode.saturate ? unit : mode.relu && value <= 0 ? 0 : value;
}

template <class Host, class Bits>
struct HostFormat {
  using Storage = Host;
  using Value = Host;

  static Value decode(Mode mode, Storage value) {
    const Host smallest = mode.flush ? std::numeric_limits<Host>::min() : 0;
    return std::fabs(value) < smallest ? std::copysign(Host{0}, value) : value;
  }
  static Storage encode(Mode mode, Value value) {
    value = decode(mode, clampToRange(mode, value));
    return std::isnan(value) ? std::bit_cast<Host>(Bits(~Bits{0} >> 1)) : value;
  }
};

using Single = HostFormat<float, uint32_t>;
using Double = HostFormat<double, uint64_t>;

/// A 16-bit format. Sums and products in double are precise enough to avoid double rounding.
template <int MantissaBits>
struct NarrowFormat {
  using Storage = uint16_t;
  using Value = double;

  static constexpr uint32_t kSign = 0x8000;
  static constexpr uint32_t kNan = 0x7fff;
  static constexpr uint32_t kSmallestNormal = 1 << MantissaBits;
  static constexpr uint32_t kInfinity = kSign - kSmallestNormal;
  static constexpr int kBias = (1 << (14 - MantissaBits)) - 1;

  static float toFloat(uint32_t bits) {
    // Shifted into an f32, the value is off by the difference of the biases.
    const uint32_t magnitude = bits & kNan;
    const uint32_t shifted = magnitude << (23 - MantissaBits);
    const float scaled = std::bit_cast<float>(shifted) * std::bit_cast<float>((254 - kBias) << 23);
    const uint32_t result =
        magnitude >= kInfinity ? shifted | 0x7f800000 : std::bit_cast<uint32_t>(scaled);
    return std::bit_cast<float>(result | (bits & kSign) << 16);
  }

  static Value decode(Mode mode, Storage bits) { return toFloat(flush(mode, bits)); }

  [[gnu::always_inline]] static Storage encode(Mode mode, Value value) {
    value = clampToRange(mode, value);
    const bool negative = std::signbit(value);
    const bool away = mode.rounding == (negative ? Rounding::Down : Rounding::Up);
    const bool nearest = mode.rounding == Rounding::Nearest;

    // Scale so that one ulp is 1, and round to an integer. A carry propagates into the exponent.
    const double magnitude = std::min(getPowerOfTwo(kBias + 1), std::fabs(value));
    const int exponent =
        std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023, 1 - kBias);
    const double units = magnitude * getPowerOfTwo(MantissaBits - exponent);
    const double rounded = nearest ? std::rint(units) : away ? std::ceil(units) : std::floor(units);
    const uint32_t bits = ((exponent + kBias - 1) << MantissaBits) + static_cast<int>(rounded);

    const bool mayOverflow = (nearest || away || std::isinf(value)) && !mode.finite;
    const uint32_t largest = mayOverflow ? kInfinity : kInfinity - 1;
    return std::isnan(value) ? kNan : flush(mode, std::min(bits, largest) | (negative ? kSign : 0));
  }

private:
  static double getPowerOfTwo(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(1023 + exponent) << 52);
  }
  static uint32_t flush(Mode mode, uint32_t bits) {
    return mode.flush && (bits & kInfinity) == 0 ? bits & kSign : bits;
  }
};

using Half = NarrowFormat<10>;
using BFloat = NarrowFormat<7>;

template <class Format>
constexpr bool kIsNarrow = sizeof(typename Format::Storage) == 2;

/// Calls `visit` with the format of a type's elements.
template <class Visit>
void dispatchFormat(Decoder &decoder, Type type, Visit visit) {
  if (type == kF32)
    visit(Single());
  else if (type == kF64)
    visit(Double());
  else if (type.isHalf())
    type.kind == Type::Float ? visit(Half()) : visit(BFloat());
  else
    decoder.rejectType();
}

/// Takes .rn, .rz, .rm or .rp into the mode, and returns whether one was present.
bool takeRounding(Decoder &decoder);

/// Sets the host's rounding mode to the instruction's while the instruction's handler runs.
void useHostRounding(Instruction &instruction);

} // namespace ptxsim
