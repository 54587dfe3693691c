// atom and red. Inputs: the address's two vector registers, the operand, and for cas the new value.
#include "machine/Addressing.h"
#include "ops/Formats.h"
#include "ops/Lanewise.h"
#include "ops/MemoryModifiers.h"

#include <cstring>

namespace ptxsim {
namespace {

enum Operation : uint8_t { Add, Min, Max, And, Or, Xor, Increment, Decrement, Exchange, Swap };

template <class T>
T updateInteger(Mode mode, T old, T operand, T replacement) {
  switch (mode.operation) {
  case Add:
    return old + operand;
  case Min:
    return std::min(old, operand);
  case Max:
    return std::max(old, operand);
  case And:
    return old & operand;
  case Or:
    return old | operand;
  case Xor:
    return old ^ operand;
  case Increment:
    return old >= operand ? 0 : old + 1;
  case Decrement:
    return old == 0 || old > operand ? operand : old - 1;
  case Exchange:
    return operand;
  default:
    return old == operand ? replacement : old;
  }
}

template <class Format, class Bits>
Bits addFloat(Mode mode, Bits old, Bits operand, Bits) {
  const auto decode = [&](Bits bits) {
    return Format::decode(mode, std::bit_cast<typename Format::Storage>(bits));
  };
  return std::bit_cast<Bits>(Format::encode(mode, decode(old) + decode(operand)));
}

template <class Format>
uint32_t addPair(Mode mode, uint32_t old, uint32_t operand, uint32_t) {
  return addFloat<Format, uint16_t>(mode, old, operand, 0) |
         uint32_t{addFloat<Format, uint16_t>(mode, old >> 16, operand >> 16, 0)} << 16;
}

template <class T, T (*Update)(Mode, T, T, T)>
void executeAtomic(const Instruction &instruction, Warp &warp, LaneMask active) {
  constexpr int kRegisterCount = sizeof(T) == 8 ? 2 : 1;
  const ResolvedAccess resolved(instruction, warp, active,
                                {instruction.access.space, Direction::Store, sizeof(T)});
  warp.block->sharedRaceDetector.recordWrite(resolved.getSharedRequest());
  for (const int lane : LaneRange(active)) {
    const auto getOperand = [&](int index) -> T {
      return kRegisterCount == 2 ? warp.getWideInput(instruction, index, lane)
                                 : warp.getInput(instruction, index)[lane];
    };
    T old;
    std::memcpy(&old, resolved.getPointer(lane), sizeof old);
    const T updated = Update(instruction.mode, old, getOperand(2),
                             getOperand(instruction.inputCount - kRegisterCount));
    std::memcpy(resolved.getPointer(lane), &updated, sizeof updated);
    for (int reg = 0; reg < instruction.outputCount; ++reg)
      warp.registers[instruction.outputs[reg]][lane] = static_cast<uint64_t>(old) >> 32 * reg;
  }
}

void setFloatAdd(Decoder &d, Type type) {
  if (type.isHalf())
    d.require("noftz");
  // Only the global form flushes, and a generic address is nearly always global.
  d.instruction.mode.flush = type == kF32 && d.instruction.access.space != Space::Shared;
  dispatchFormat(d, type, [&]<class Format>(Format) {
    if constexpr (kIsNarrow<Format>) {
      d.instruction.execute = type.packed ? executeAtomic<uint32_t, addPair<Format>>
                                          : executeAtomic<uint16_t, addFloat<Format, uint16_t>>;
    } else {
      using Bits = std::conditional_t<std::is_same_v<Format, Single>, uint32_t, uint64_t>;
      d.instruction.execute = executeAtomic<Bits, addFloat<Format, Bits>>;
    }
  });
}

void decodeAtomic(Decoder &d) {
  Instruction &instruction = d.instruction;
  takeOrdering(d);
  instruction.access.space = d.takeSpace();
  instruction.access.strong = true;
  instruction.mode.operation =
      d.requireOneOf({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  const Type type = d.takeType();
  if (type.isFloat() && instruction.mode.operation == Add)
    setFloatAdd(d, type);
  else
    dispatchInteger(d, type,
                    [&]<class T>(T) { instruction.execute = executeAtomic<T, updateInteger<T>>; });

  if (d.getOpcode() == "atom")
    d.takeOutput(type);
  instruction.offsets[0] = d.takeAddress(instruction.access.space);
  d.takeInput(type);
  if (instruction.mode.operation == Swap)
    d.takeInput(type);
  takeCacheHints(d);
}

constexpr Opcode kOpcodes[] = {{"atom", decodeAtomic}, {"red", decodeAtomic}};

} // namespace

std::span<const Opcode> getAtomicOpcodes() { return kOpcodes; }

} // namespace ptxsim
