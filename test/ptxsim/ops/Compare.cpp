// setp, set and selp. Mode::operation holds the relations that make a comparison true, and
// Mode::table the truth table that combines it with the third input.
#include "ops/Formats.h"
#include "ops/Lanewise.h"

namespace ptxsim {
namespace {

enum Relation : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

constexpr std::pair<std::string_view, uint8_t> kComparisons[] = {
    {"eq", Equal},
    {"ne", Less | Greater},
    {"lt", Less},
    {"le", Less | Equal},
    {"gt", Greater},
    {"ge", Greater | Equal},
    {"lo", Less},
    {"ls", Less | Equal},
    {"hi", Greater},
    {"hs", Greater | Equal},
    {"equ", Equal | Unordered},
    {"neu", Less | Greater | Unordered},
    {"ltu", Less | Unordered},
    {"leu", Less | Equal | Unordered},
    {"gtu", Greater | Unordered},
    {"geu", Greater | Equal | Unordered},
    {"num", Less | Equal | Greater},
    {"nan", Unordered},
};

template <class T>
uint32_t compareValues(Mode mode, T a, T b) {
  const uint32_t relation = a < b ? Less : a == b ? Equal : a > b ? Greater : Unordered;
  return (relation & mode.operation) != 0;
}

template <class Format, class Storage>
uint32_t compareAs(Mode mode, Storage a, Storage b) {
  return compareValues(mode, Format::decode(mode, a), Format::decode(mode, b));
}

uint32_t combineWithPredicate(Mode mode, uint32_t comparison, uint32_t predicate) {
  return mode.table >> (2 * comparison + (predicate ^ mode.negate)) & 1;
}

// setp and set differ in how they encode the result of a scalar or a packed comparison.

struct SetPredicates {
  static uint64_t getScalarResult(Mode mode, uint32_t isTrue, uint32_t predicate) {
    return getPackedResult(mode, isTrue, isTrue ^ 1, predicate);
  }
  static uint64_t getPackedResult(Mode mode, uint32_t low, uint32_t high, uint32_t predicate) {
    return packOutputs(combineWithPredicate(mode, low, predicate),
                       combineWithPredicate(mode, high, predicate));
  }
};

struct SetValue {
  static uint32_t getScalarResult(Mode mode, uint32_t isTrue, uint32_t predicate) {
    return combineWithPredicate(mode, isTrue, predicate) * mode.trueValue;
  }
  static uint32_t getPackedResult(Mode mode, uint32_t low, uint32_t high, uint32_t predicate) {
    return (getScalarResult(mode, low, predicate) & 0xffff) | getScalarResult(mode, high, predicate)
                                                                  << 16;
  }
};

template <class Result>
void setComparison(Decoder &d, Type type) {
  if (type.isInteger())
    return dispatchInteger(d, type, [&]<class T>(T) {
      setLanewiseHandler(d, [](Mode mode, T a, T b, uint32_t c) {
        return Result::getScalarResult(mode, compareValues(mode, a, b), c);
      });
    });
  dispatchFormat(d, type, [&]<class Format>(Format) {
    using T = typename Format::Storage;
    if (!type.packed)
      setLanewiseHandler(d, [](Mode mode, T a, T b, uint32_t c) {
        return Result::getScalarResult(mode, compareAs<Format>(mode, a, b), c);
      });
    else if constexpr (kIsNarrow<Format>)
      setLanewiseHandler(d, [](Mode mode, uint32_t a, uint32_t b, uint32_t c) {
        return Result::getPackedResult(mode, compareAs<Format>(mode, a, b),
                                       compareAs<Format>(mode, a >> 16, b >> 16), c);
      });
  });
}

template <class Result>
void decodeComparison(Decoder &d) {
  Mode &mode = d.instruction.mode;
  for (const auto &[name, relations] : kComparisons)
    if (!mode.operation && d.takeModifier(name))
      mode.operation = relations;
  if (!mode.operation)
    d.reject("unsupported comparison");

  const Type type = d.takeType();
  mode.flush = type.isFloat() && d.takeModifier("ftz");
  setComparison<Result>(d, type);
  d.takeInput(type);
  d.takeInput(type);

  constexpr uint32_t kTruthTables[] = {0b1000, 0b1110, 0b0110};
  const std::optional<int> logic = d.takeOneOf({"and", "or", "xor"});
  mode.table = kTruthTables[logic.value_or(0)];
  if (logic)
    d.takePredicateInput();
  else
    d.addLiteralInput(1);
}

void decodeSetPredicate(Decoder &d) {
  d.takeOutputAndPredicate(kPred);
  decodeComparison<SetPredicates>(d);
}

void decodeSet(Decoder &d) {
  const Type result = d.takeType();
  d.instruction.mode.trueValue = result.isInteger()           ? ~0U
                                 : result == kF32             ? std::bit_cast<uint32_t>(1.0F)
                                 : result.kind == Type::Float ? Half::encode({}, 1)
                                                              : BFloat::encode({}, 1);
  if (result.bits == 64 || (result.packed && !result.isHalf()))
    d.rejectType();
  d.takeOutput(result);
  decodeComparison<SetValue>(d);
}

void decodeSelect(Decoder &d) {
  const Type type = d.takeType();
  dispatchUnsigned(d, {Type::Bits, type.bits}, [&]<class T>(T) {
    setLanewiseHandler(d, [](T a, T b, bool first) { return first ? a : b; });
  });
  d.takeOutput(type);
  d.takeInput(type);
  d.takeInput(type);
  d.takeInput(kPred);
}

constexpr Opcode kOpcodes[] = {
    {"setp", decodeSetPredicate},
    {"set", decodeSet},
    {"selp", decodeSelect},
};

} // namespace

std::span<const Opcode> getCompareOpcodes() { return kOpcodes; }

} // namespace ptxsim
