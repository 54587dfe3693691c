// ld and st. Inputs: the address's two vector registers, then a store's values.
#include "machine/Addressing.h"
#include "ops/MemoryModifiers.h"
#include "ops/Opcodes.h"

#include <cstring>

namespace ptxsim {
namespace {

constexpr int kFirstValue = 2;
constexpr uint32_t kMaxAccessBytes = 32;

/// A Word is the part of an access for one vector register: an element, or half of a 64-bit
/// element.
template <class Word>
uint32_t readWord(const std::byte *source, int index) {
  Word word;
  std::memcpy(&word, source + index * sizeof word, sizeof word);
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): signed types are meant to extend.
  return word;
}

/// A narrow type may be loaded into a 64-bit register. The upper halves follow the lower halves in
/// the outputs.
void extendToUpperHalves(const Instruction &instruction, Warp &warp, LaneMask active,
                         int wordCount) {
  for (int output = wordCount; output < instruction.outputCount; ++output) {
    VectorRegister upper = warp.registers[instruction.outputs[output - wordCount]];
    for (uint32_t &value : upper)
      value = instruction.access.signExtend ? -(value >> 31) : 0;
    warp.setOutput(instruction, output, upper, active);
  }
}

template <class Word>
void executeLoad(const Instruction &instruction, Warp &warp, LaneMask active) {
  const Access &access = instruction.access;
  const ResolvedAccess resolved(instruction, warp, active,
                                {access.space, Direction::Load, access.bytes()});
  warp.block->sharedRaceDetector.recordRead(resolved.getSharedRequest());
  const int wordCount = access.bytes() / sizeof(Word);
  for (int index = 0; index < wordCount; ++index) {
    VectorRegister &reg = warp.registers[instruction.outputs[index]];
    for (const int lane : LaneRange(active))
      reg[lane] = readWord<Word>(resolved.getPointer(lane), index);
  }
  extendToUpperHalves(instruction, warp, active, wordCount);
}

/// A fast path, because parameter loads dominate the cost of a block that exits early.
template <class Word>
void loadParameter(const Instruction &instruction, Warp &warp, LaneMask active) {
  const std::byte *source = warp.block->launch.parameters.data() + instruction.offsets[0];
  const int wordCount = instruction.access.bytes() / sizeof(Word);
  for (int index = 0; index < wordCount; ++index) {
    VectorRegister reg;
    reg.fill(readWord<Word>(source, index));
    warp.setOutput(instruction, index, reg, active);
  }
  extendToUpperHalves(instruction, warp, active, wordCount);
}

template <class Word>
void executeStore(const Instruction &instruction, Warp &warp, LaneMask active) {
  const Access &access = instruction.access;
  const ResolvedAccess resolved(instruction, warp, active,
                                {access.space, Direction::Store, access.bytes()});
  const int wordCount = access.bytes() / sizeof(Word);
  LaneMask changed = 0;
  for (int index = 0; index < wordCount; ++index) {
    const VectorRegister &reg = warp.getInput(instruction, kFirstValue + index);
    for (const int lane : LaneRange(active)) {
      const auto word = static_cast<Word>(reg[lane]);
      changed |= readWord<Word>(resolved.getPointer(lane), index) != word ? getLaneBit(lane) : 0;
      std::memcpy(resolved.getPointer(lane) + index * sizeof word, &word, sizeof word);
    }
  }
  warp.block->sharedRaceDetector.recordWrite(resolved.getSharedRequest(changed));
  warp.block->sharedRaceDetector.recordRedundantWrite(resolved.getSharedRequest(~changed));
}

Type takeShape(Decoder &d) {
  Access &access = d.instruction.access;
  access.space = d.takeSpace();
  access.strong = !d.takeModifier("weak") && takeOrdering(d);
  if (const std::optional<int> vector = d.takeOneOf({"v2", "v4", "v8"}))
    access.elements = 2 << *vector;
  const Type type = d.takeType();
  access.elementBytes = type.bytes();
  access.signExtend = type.kind == Type::Signed;
  if (type == kPred || access.bytes() > kMaxAccessBytes)
    d.rejectType();
  if (access.bytes() == kMaxAccessBytes)
    d.requireTarget(100);
  return type;
}

template <class Word>
Handler getLoadHandler(bool fromParameter) {
  return fromParameter ? loadParameter<Word> : executeLoad<Word>;
}

/// Moves the upper halves of 64-bit registers after all the lower halves.
void separateUpperHalves(Decoder &d) {
  Instruction &instruction = d.instruction;
  const int elements = instruction.access.elements;
  if (instruction.outputCount != 2 * elements)
    d.reject("registers of mixed widths");
  const auto interleaved = instruction.outputs;
  for (int i = 0; i < instruction.outputCount; ++i)
    instruction.outputs[i / 2 + i % 2 * elements] = interleaved[i];
}

void decodeLoad(Decoder &d) {
  Instruction &instruction = d.instruction;
  const Access &access = instruction.access;
  const Type type = takeShape(d);
  d.takeModifier("nc");
  d.takeOneOf({"ca", "cg", "cs", "lu", "cv"});
  for (const Decoder::Operand &element : d.takeVector(access.elements))
    d.addOutput(element, type, Decoder::WidthRule::OrWider);
  if (type.bits < 64 && instruction.outputCount > access.elements)
    separateUpperHalves(d);

  const std::optional<uint32_t> parameter =
      access.space == Space::Param ? d.takeParameterOffset(access.bytes()) : std::nullopt;
  instruction.offsets[0] = parameter ? *parameter : d.takeAddress(access.space);
  takeCacheHints(d);

  const auto handler = type.bits >= 32 ? getLoadHandler<uint32_t>
                       : type.bits == 16
                           ? access.signExtend ? getLoadHandler<int16_t> : getLoadHandler<uint16_t>
                       : access.signExtend ? getLoadHandler<int8_t>
                                           : getLoadHandler<uint8_t>;
  instruction.execute = handler(parameter.has_value());
}

void decodeStore(Decoder &d) {
  Instruction &instruction = d.instruction;
  const Type type = takeShape(d);
  if (instruction.access.space == Space::Const || instruction.access.space == Space::Param)
    d.reject("the space is read-only");
  d.takeOneOf({"wb", "cg", "cs", "wt"});
  instruction.offsets[0] = d.takeAddress(instruction.access.space);
  for (const Decoder::Operand &element : d.takeVector(instruction.access.elements))
    d.addInput(element, type, Decoder::WidthRule::OrWider);
  takeCacheHints(d);
  instruction.execute = type.bits >= 32   ? executeStore<uint32_t>
                        : type.bits == 16 ? executeStore<uint16_t>
                                          : executeStore<uint8_t>;
}

/// A prefetch of an invalid address does not fault.
void decodePrefetch(Decoder &d) {
  d.requireOneOf({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  d.takeAddress(d.takeSpace());
  d.instruction.execute = doNothing;
}

void decodeCreatePolicy(Decoder &d) {
  d.require("fractional");
  d.requireOneOf({"L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"});
  d.takeOneOf({"L2::evict_first", "L2::evict_unchanged"});
  d.require("b64");
  d.takeOutput(kB64);
  if (d.getRemainingOperandCount())
    d.takeInput(kF32);
  d.instruction.execute = doNothing;
}

void decodeFence(Decoder &d) {
  d.takeOneOf({"sc", "acq_rel", "acquire", "release"});
  const bool reachesOtherBlocks = d.requireOneOf({"cta", "cluster", "gpu", "gl", "sys"}) >= 2;
  const Handler fence = [](const Instruction &, Warp &warp, LaneMask) {
    warp.block->globalRaceDetector.recordFence();
  };
  d.instruction.execute = reachesOtherBlocks ? fence : doNothing;
}

constexpr Opcode kOpcodes[] = {
    {"ld", decodeLoad},
    {"ldu", decodeLoad},
    {"st", decodeStore},
    {"prefetch", decodePrefetch},
    {"fence", decodeFence},
    {"membar", decodeFence},
    {"createpolicy", decodeCreatePolicy},
};

} // namespace

std::span<const Opcode> getMemoryOpcodes() { return kOpcodes; }

} // namespace ptxsim
