// Instructions that exchange values within a warp. The last input is the member mask, and the
// scheduler has gathered every live lane in it before a handler runs. Lanes must meet at the same
// instruction. A shuffle from a lane outside the mask returns poison.
#include "machine/Poison.h"
#include "machine/Warp.h"
#include "ops/Opcodes.h"

#include <algorithm>

namespace ptxsim {
namespace {

const VectorRegister &getMemberMasks(const Instruction &instruction, const Warp &warp) {
  return warp.getInput(instruction, instruction.inputCount - 1);
}

void takeMemberMask(Decoder &d, Handler handler) {
  d.require("sync");
  d.takeInput(kB32);
  d.instruction.flow = Flow::Collective;
  d.instruction.execute = handler;
}

enum Shuffle : uint8_t { Up, Down, Butterfly, Index };

void executeShuffle(const Instruction &instruction, Warp &warp, LaneMask active) {
  const VectorRegister &values = warp.getInput(instruction, 0);
  const VectorRegister &operands = warp.getInput(instruction, 1);
  const VectorRegister &controls = warp.getInput(instruction, 2);
  const VectorRegister &masks = getMemberMasks(instruction, warp);
  const uint8_t kind = instruction.mode.operation;
  VectorRegister result, inRange;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int operand = operands[lane] & 31;
    const int segmentMask = controls[lane] >> 8 & 31;
    const int segment = lane & segmentMask;
    const int bound = segment | (controls[lane] & 31 & ~segmentMask);
    const int sourceLane = kind == Up          ? lane - operand
                           : kind == Down      ? lane + operand
                           : kind == Butterfly ? lane ^ operand
                                               : segment | (operand & ~segmentMask);
    inRange[lane] = kind == Up ? sourceLane >= bound : sourceLane <= bound;
    const int source = inRange[lane] ? sourceLane : lane;
    result[lane] = hasLane(active & masks[lane], source) ? values[source] : kPoisonWord;
  }
  warp.setOutput(instruction, 0, result, active);
  warp.setOutput(instruction, 1, inRange, active);
}

void decodeShuffle(Decoder &d) {
  d.instruction.mode.operation = d.requireOneOf({"up", "down", "bfly", "idx"});
  d.require("b32");
  d.takeOutputAndPredicate(kB32);
  for (int i = 0; i < 3; ++i)
    d.takeInput(kB32);
  takeMemberMask(d, executeShuffle);
}

/// Sets every lane's output to `compute(group)`, calling it once for each run of lanes in the same
/// group.
template <class Compute>
void setOutputByGroup(const Instruction &instruction, Warp &warp, LaneMask active,
                      Compute compute) {
  const VectorRegister &masks = getMemberMasks(instruction, warp);
  VectorRegister result{};
  LaneMask group = 0;
  uint32_t value = 0;
  for (const int lane : LaneRange(active)) {
    if (group != (masks[lane] & active)) {
      group = masks[lane] & active;
      value = compute(group);
    }
    result[lane] = value;
  }
  warp.setOutput(instruction, 0, result, active);
}

enum Vote : uint8_t { All, Any, Uniform, Ballot };

void executeVote(const Instruction &instruction, Warp &warp, LaneMask active) {
  const LaneMask predicate = warp.getPredicateInput(instruction, 0);
  setOutputByGroup(instruction, warp, active, [&](LaneMask group) {
    const LaneMask trueLanes = predicate & group;
    const uint32_t results[] = {trueLanes == group, trueLanes != 0,
                                trueLanes == group || trueLanes == 0, trueLanes};
    return results[instruction.mode.operation];
  });
}

void decodeVote(Decoder &d) {
  d.instruction.mode.operation = d.requireOneOf({"all", "any", "uni", "ballot"});
  const bool ballot = d.instruction.mode.operation == Ballot;
  d.require(ballot ? "b32" : "pred");
  d.takeOutput(ballot ? kB32 : kPred);
  d.takePredicateInput();
  takeMemberMask(d, executeVote);
}

void executeMatch(const Instruction &instruction, Warp &warp, LaneMask active) {
  const VectorRegister &low = warp.getInput(instruction, 0);
  const VectorRegister &high = warp.getInput(instruction, instruction.inputCount - 2);
  VectorRegister result{}, allEqual{};
  for (const int lane : LaneRange(active)) {
    const LaneMask group = getMemberMasks(instruction, warp)[lane] & active;
    LaneMask equal = 0;
    for (const int other : LaneRange(group))
      equal |= low[other] == low[lane] && high[other] == high[lane] ? getLaneBit(other) : 0;
    allEqual[lane] = equal == group;
    result[lane] = instruction.mode.operation == Any || equal == group ? equal : 0;
  }
  warp.setOutput(instruction, 0, result, active);
  warp.setOutput(instruction, 1, allEqual, active);
}

void decodeMatch(Decoder &d) {
  d.instruction.mode.operation = d.requireOneOf({"all", "any"});
  d.takeOutputAndPredicate(kB32);
  d.takeInput(d.takeType());
  takeMemberMask(d, executeMatch);
}

using Combine = uint32_t (*)(uint32_t, uint32_t);
constexpr Combine kReductions[] = {
    [](uint32_t a, uint32_t b) { return a + b; },
    [](uint32_t a, uint32_t b) { return std::min(a, b); },
    [](uint32_t a, uint32_t b) { return std::max(a, b); },
    [](uint32_t a, uint32_t b) { return a & b; },
    [](uint32_t a, uint32_t b) { return a | b; },
    [](uint32_t a, uint32_t b) { return a ^ b; },
};

/// Mode::table flips the sign bit for signed min and max, which can then compare as unsigned.
void executeReduce(const Instruction &instruction, Warp &warp, LaneMask active) {
  const VectorRegister &values = warp.getInput(instruction, 0);
  const uint32_t signFlip = instruction.mode.table;
  setOutputByGroup(instruction, warp, active, [&](LaneMask group) {
    uint32_t accumulator = values[getFirstLane(group)] ^ signFlip;
    for (const int lane : LaneRange(group & (group - 1)))
      accumulator = kReductions[instruction.mode.operation](accumulator, values[lane] ^ signFlip);
    return accumulator ^ signFlip;
  });
}

void decodeReduce(Decoder &d) {
  const bool ordered = d.hasModifier("min") || d.hasModifier("max");
  d.instruction.mode.operation = d.requireOneOf({"add", "min", "max", "and", "or", "xor"});
  const bool isSigned = d.requireOneOf({"s32", "u32", "b32"}) == 0;
  d.instruction.mode.table = ordered && isSigned ? 0x80000000 : 0;
  d.takeOutput(kB32);
  d.takeInput(kB32);
  takeMemberMask(d, executeReduce);
}

void decodeActiveMask(Decoder &d) {
  d.require("b32");
  d.takeOutput(kB32);
  d.instruction.execute = [](const Instruction &instruction, Warp &warp, LaneMask active) {
    VectorRegister reg;
    reg.fill(active);
    warp.setOutput(instruction, 0, reg, active);
  };
}

constexpr Opcode kOpcodes[] = {
    {"shfl", decodeShuffle},          {"vote", decodeVote},
    {"match", decodeMatch},           {"redux", decodeReduce},
    {"activemask", decodeActiveMask},
};

} // namespace

std::span<const Opcode> getCollectiveOpcodes() { return kOpcodes; }

} // namespace ptxsim
