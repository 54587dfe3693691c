// Logic, shifts and bit fields.
#include "ops/Lanewise.h"

#include <algorithm>
#include <functional>

namespace ptxsim {
namespace {

template <class T>
using Unsigned = std::make_unsigned_t<T>;

template <class T>
T shiftLeft(T value, uint32_t amount) {
  return amount < kBits<T> ? value << amount : 0;
}

template <class T>
T shiftRight(T value, uint32_t amount) {
  if constexpr (std::is_signed_v<T>)
    return value >> std::min(amount, kBits<T> - 1);
  return amount < kBits<T> ? value >> amount : 0;
}

template <class T>
T getLowMask(uint32_t count) {
  return shiftLeft(T{1}, count) - 1;
}

/// Predicates hold 0 or 1, so the 32-bit operation also applies to them.
template <class Operation>
void decodeLogic(Decoder &d) {
  const Type type = d.takeType();
  dispatchUnsigned(d, type == kPred ? kB32 : type, [&]<class T>(T) {
    setLanewiseHandler(d, [](T a, T b) -> T { return Operation()(a, b); });
  });
  d.takeOutput(type);
  d.takeInput(type);
  if (d.getOpcode() == "not")
    d.addLiteralInput(~uint64_t{0}, type);
  else
    d.takeInput(type);
}

void decodeLogicalNot(Decoder &d) {
  dispatchUnsigned(d, d.takeType(),
                   [&]<class T>(T) { decodeLanewise(d, [](T a) -> T { return a == 0; }); });
}

void decodeLop3(Decoder &d) {
  d.require("b32");
  decodeLanewise(d, [](Mode mode, uint32_t a, uint32_t b, uint32_t c) {
    const auto selectBits = [](uint32_t selector, uint32_t set, uint32_t clear) {
      return (selector & set) | (~selector & clear);
    };
    const auto selectByC = [&](int entry) {
      return selectBits(c, -(mode.table >> (entry + 1) & 1), -(mode.table >> entry & 1));
    };
    return selectBits(a, selectBits(b, selectByC(6), selectByC(4)),
                      selectBits(b, selectByC(2), selectByC(0)));
  });
  d.instruction.mode.table = d.takeInteger();
}

void decodeShiftLeft(Decoder &d) {
  dispatchUnsigned(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d, [](T a, uint32_t amount) { return shiftLeft(a, amount); });
  });
}

void decodeShiftRight(Decoder &d) {
  dispatchInteger(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d, [](T a, uint32_t amount) { return shiftRight(a, amount); });
  });
}

void takeWrapOrClamp(Decoder &d) {
  d.instruction.mode.saturate = d.requireOneOf({"wrap", "clamp"}) == 1;
}

uint32_t wrapOrClamp(Mode mode, uint32_t amount) {
  return mode.saturate ? std::min(amount, 32U) : amount & 31;
}

void decodeFunnelShift(Decoder &d) {
  d.require("b32");
  takeWrapOrClamp(d);
  d.instruction.mode.operation = d.requireOneOf({"r", "l"});
  decodeLanewise(d, [](Mode mode, uint32_t low, uint32_t high, uint32_t amount) {
    const uint32_t bits = wrapOrClamp(mode, amount);
    const uint32_t right = mode.operation ? 32 - bits : bits;
    return shiftRight(low, right) | shiftLeft(high, 32 - right);
  });
}

template <class T>
T extractField(T value, uint32_t position, uint32_t length) {
  const auto mask = getLowMask<Unsigned<T>>(length);
  // An arithmetic shift already repeats the sign where the field extends past the most significant
  // bit.
  const Unsigned<T> field = shiftRight(value, position) & mask;
  const bool negative = std::is_signed_v<T> && (field & (mask ^ mask >> 1));
  return negative ? field | ~mask : field;
}

void decodeExtractField(Decoder &d) {
  dispatchWord(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d, [](T a, uint32_t position, uint32_t length) {
      return extractField(a, position & 0xff, length & 0xff);
    });
  });
}

void decodeExtend(Decoder &d) {
  takeWrapOrClamp(d);
  dispatchWord(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d, [](Mode mode, T a, uint32_t length) {
      return extractField(a, 0, wrapOrClamp(mode, length));
    });
  });
}

void decodeInsertField(Decoder &d) {
  dispatchUnsigned(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d, [](T field, T base, uint32_t position, uint32_t length) -> T {
      const T mask = shiftLeft(getLowMask<T>(length & 0xff), position & 0xff);
      return (base & ~mask) | (shiftLeft(field, position & 0xff) & mask);
    });
  });
}

void decodeMask(Decoder &d) {
  d.require("b32");
  takeWrapOrClamp(d);
  decodeLanewise(d, [](Mode mode, uint32_t position, uint32_t length) {
    return shiftLeft(getLowMask<uint32_t>(wrapOrClamp(mode, length)), wrapOrClamp(mode, position));
  });
}

void decodePopulationCount(Decoder &d) {
  dispatchUnsigned(d, d.takeType(),
                   [&]<class T>(T) { decodeLanewise(d, [](T a) { return std::popcount(a); }); });
}

void decodeLeadingZeros(Decoder &d) {
  dispatchUnsigned(d, d.takeType(),
                   [&]<class T>(T) { decodeLanewise(d, [](T a) { return std::countl_zero(a); }); });
}

void decodeReverse(Decoder &d) {
  dispatchUnsigned(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d, [](T a) {
      T mask = ~T{0};
      for (uint32_t width = kBits<T> / 2; width > 0; width /= 2) {
        mask ^= mask << width;
        a = (a >> width & mask) | (a & mask) << width;
      }
      return a;
    });
  });
}

void decodeFindHighest(Decoder &d) {
  d.instruction.mode.operation = d.takeModifier("shiftamt");
  dispatchWord(d, d.takeType(), [&]<class T>(T) {
    decodeLanewise(d, [](Mode mode, T a) -> uint32_t {
      const Unsigned<T> bits = std::cmp_less(a, 0) ? ~a : a;
      const uint32_t zeros = std::countl_zero(bits);
      return bits == 0 ? ~0U : mode.operation ? zeros : kBits<T> - 1 - zeros;
    });
  });
}

uint32_t permuteBytes(uint32_t low, uint32_t high, uint32_t selectors) {
  const auto selectByte = [&](int index) {
    const uint32_t selector = selectors >> 4 * index;
    const uint32_t byte = ((selector & 4 ? high : low) >> 8 * (selector & 3)) & 0xff;
    return (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * index;
  };
  return selectByte(0) | selectByte(1) | selectByte(2) | selectByte(3);
}

/// The named modes, as the selectors that the low two bits of the control choose.
constexpr uint16_t kPermuteModes[][4] = {
    {0x3210, 0x4321, 0x5432, 0x6543}, // f4e
    {0x5670, 0x6701, 0x7012, 0x0123}, // b4e
    {0x0000, 0x1111, 0x2222, 0x3333}, // rc8
    {0x3210, 0x3211, 0x3222, 0x3333}, // ecl
    {0x0000, 0x1110, 0x2210, 0x3210}, // ecr
    {0x1010, 0x3232, 0x1010, 0x3232}, // rc16
};

void decodePermute(Decoder &d) {
  d.require("b32");
  const std::optional<int> named = d.takeOneOf({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  if (!named)
    return decodeLanewise(d,
                          [](uint32_t a, uint32_t b, uint32_t c) { return permuteBytes(a, b, c); });
  d.instruction.mode.operation = *named;
  decodeLanewise(d, [](Mode mode, uint32_t a, uint32_t b, uint32_t c) {
    return permuteBytes(a, b, kPermuteModes[mode.operation][c & 3]);
  });
}

constexpr Opcode kOpcodes[] = {
    {"and", decodeLogic<std::bit_and<>>},
    {"or", decodeLogic<std::bit_or<>>},
    {"xor", decodeLogic<std::bit_xor<>>},
    {"not", decodeLogic<std::bit_xor<>>},
    {"cnot", decodeLogicalNot},
    {"lop3", decodeLop3},
    {"shl", decodeShiftLeft},
    {"shr", decodeShiftRight},
    {"shf", decodeFunnelShift},
    {"bfe", decodeExtractField},
    {"szext", decodeExtend},
    {"bfi", decodeInsertField},
    {"bmsk", decodeMask},
    {"popc", decodePopulationCount},
    {"clz", decodeLeadingZeros},
    {"brev", decodeReverse},
    {"bfind", decodeFindHighest},
    {"prmt", decodePermute},
};

} // namespace

std::span<const Opcode> getBitOpcodes() { return kOpcodes; }

} // namespace ptxsim
