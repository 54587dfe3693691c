// mov, with its packing forms, and the conversions between address spaces.
#include "machine/Addressing.h"
#include "ops/Lanewise.h"

#include <algorithm>

namespace ptxsim {
namespace {

void copyRegisters(const Instruction &instruction, Warp &warp, LaneMask active) {
  for (int i = 0; i < instruction.outputCount; ++i)
    warp.setOutput(instruction, i, VectorRegister(warp.getInput(instruction, i)), active);
}

// Mode::operation holds the width of the parts, which divides the width of a vector register.

void packRegisters(const Instruction &instruction, Warp &warp, LaneMask active) {
  const int bits = instruction.mode.operation;
  const int parts = 32 / bits;
  for (int output = 0; output < instruction.outputCount; ++output) {
    VectorRegister packed{};
    for (int part = 0; part < parts && output * parts + part < instruction.inputCount; ++part) {
      const VectorRegister &input = warp.getInput(instruction, output * parts + part);
      for (int lane = 0; lane < kWarpSize; ++lane)
        packed[lane] |= (input[lane] & ~0U >> (32 - bits)) << bits * part;
    }
    warp.setOutput(instruction, output, packed, active);
  }
}

void unpackRegisters(const Instruction &instruction, Warp &warp, LaneMask active) {
  for (int output = 0; output < instruction.outputCount; ++output) {
    const int position = output * instruction.mode.operation;
    VectorRegister part = warp.getInput(instruction, position / 32);
    for (uint32_t &value : part)
      value >>= position % 32;
    warp.setOutput(instruction, output, part, active);
  }
}

void decodeMove(Decoder &d) {
  const Type type = d.takeType();
  const size_t outputParts = d.peekOperand(0).elements.size();
  const size_t inputParts = d.peekOperand(1).elements.size();
  const size_t parts = std::max<size_t>({outputParts, inputParts, 1});
  const Type part{type.kind, static_cast<uint8_t>(type.bits / parts)};
  if (parts > 1 && (part.bits < 8 || type.bits % parts != 0))
    d.rejectType();

  for (const Decoder::Operand &operand : d.takeVector(outputParts > 1 ? parts : 1))
    d.addOutput(operand, outputParts > 1 ? part : type);
  for (const Decoder::Operand &operand : d.takeVector(outputParts > 1 ? 1 : parts))
    d.addInput(operand, outputParts > 1 ? type : part);
  d.instruction.mode.operation = part.bits;
  d.instruction.execute = parts == 1        ? copyRegisters
                          : outputParts > 1 ? unpackRegisters
                                            : packRegisters;
}

void decodeConvertAddress(Decoder &d) {
  const bool fromGeneric = d.takeModifier("to");
  const uint64_t base = getWindowBase(d.takeSpace());
  d.require("u64");
  setLanewiseHandler(d, [](uint64_t address, uint64_t shift) { return address + shift; });
  d.takeOutput(kB64);
  d.takeInput(kB64);
  d.addLiteralInput(fromGeneric ? -base : base, kB64);
}

void decodeIsInSpace(Decoder &d) {
  const Space space = d.takeSpace();
  if (space == Space::Generic || space == Space::Const)
    d.reject("unsupported space");
  d.instruction.mode.operation = static_cast<uint8_t>(space);
  decodeLanewise(d, [](Mode mode, uint64_t address) {
    return getWindowSpace(address) == static_cast<Space>(mode.operation);
  });
}

constexpr Opcode kOpcodes[] = {
    {"mov", decodeMove},
    {"cvta", decodeConvertAddress},
    {"isspacep", decodeIsInSpace},
};

} // namespace

std::span<const Opcode> getMoveOpcodes() { return kOpcodes; }

} // namespace ptxsim
