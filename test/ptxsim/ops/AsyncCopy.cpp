// cp.async. Hardware may write the destination at any time between the copy and its wait, so the
// destination is poisoned at the copy and receives its data only at the wait.
#include "machine/Addressing.h"
#include "machine/Poison.h"
#include "ops/MemoryModifiers.h"
#include "ops/Opcodes.h"

#include <cstring>

namespace ptxsim {
namespace {

/// The input after the two addresses. If Mode::operation is set, it is the ignore-src predicate.
constexpr int kSourceSize = 4;

void startCopy(const Instruction &instruction, Warp &warp, LaneMask active) {
  const uint32_t bytes = instruction.access.bytes();
  VectorRegister bytesRead = warp.getInput(instruction, kSourceSize);
  if (instruction.mode.operation)
    for (uint32_t &value : bytesRead)
      value = (value != 0) != instruction.mode.negate ? 0 : bytes;
  for (const int lane : LaneRange(active))
    if (bytesRead[lane] > bytes)
      throw Fault(Status::IllegalInstruction, lane, "the source size exceeds the copy size");

  const ResolvedAccess target(instruction, warp, active, {Space::Shared, Direction::Store, bytes});
  const ResolvedAccess source(instruction, warp, active & getNonzeroLanes(bytesRead),
                              {Space::Global, Direction::Load, bytes, 1, &bytesRead});
  const SharedRaceDetector::Request request = target.getSharedRequest();
  warp.block->sharedRaceDetector.recordWrite(request);
  for (const int lane : LaneRange(active)) {
    AsyncQueue &queue = warp.asyncQueues[lane];
    queue.copies.push_back(
        {queue.committedGroups, request.offsets[lane], bytes, instruction.line, {}});
    if (bytesRead[lane])
      std::memcpy(queue.copies.back().data.data(), source.getPointer(lane), bytesRead[lane]);
    std::memset(target.getPointer(lane), kPoisonByte, bytes);
  }
}

void commitGroup(const Instruction &, Warp &warp, LaneMask active) {
  for (const int lane : LaneRange(active))
    ++warp.asyncQueues[lane].committedGroups;
}

/// Completes all but the newest Mode::table groups.
void waitGroup(const Instruction &instruction, Warp &warp, LaneMask active) {
  Block &block = *warp.block;
  VectorRegister offsets;
  Counters &counters = block.launch.counters;
  ++counters.copyWaits;
  for (const int lane : LaneRange(active)) {
    AsyncQueue &queue = warp.asyncQueues[lane];
    for (const PendingCopy &pending : queue.copies)
      counters.copyBytesAtWaits += pending.bytes;
    auto copy = queue.copies.begin();
    for (;
         copy != queue.copies.end() && queue.committedGroups - copy->group > instruction.mode.table;
         ++copy) {
      offsets[lane] = copy->offset;
      block.sharedRaceDetector.recordWrite(
          {warp.firstThread, getLaneBit(lane), offsets, copy->bytes, copy->line, false});
      std::memcpy(block.shared.getData() + copy->offset, copy->data.data(), copy->bytes);
    }
    queue.copies.erase(queue.copies.begin(), copy);
  }
}

void waitAll(const Instruction &instruction, Warp &warp, LaneMask active) {
  commitGroup(instruction, warp, active);
  waitGroup(instruction, warp, active);
}

void decodeStart(Decoder &d) {
  Instruction &instruction = d.instruction;
  const bool onlyWholeVectors = d.requireOneOf({"ca", "cg"}) == 1;
  d.requireOneOf({"shared", "shared::cta"});
  d.require("global");
  instruction.offsets = {d.takeAddress(Space::Shared), d.takeAddress(Space::Global)};
  const uint64_t bytes = d.takeInteger();
  if (bytes != 16 && (onlyWholeVectors || (bytes != 4 && bytes != 8)))
    d.reject("unsupported copy size");
  instruction.access.elementBytes = bytes;

  const size_t policyOperands = d.hasModifier("L2::cache_hint");
  if (d.getRemainingOperandCount() <= policyOperands) {
    d.addLiteralInput(bytes);
  } else if (d.isNextOperandPredicate()) {
    instruction.mode.operation = 1;
    d.takePredicateInput();
  } else {
    d.takeInput(kB32);
  }
  takeCacheHints(d);
  instruction.execute = startCopy;
}

void decodeCopy(Decoder &d) {
  d.require("async");
  if (d.takeModifier("commit_group")) {
    d.instruction.execute = commitGroup;
  } else if (d.takeModifier("wait_all")) {
    d.instruction.execute = waitAll;
  } else if (d.takeModifier("wait_group")) {
    d.instruction.mode.table = d.takeInteger();
    d.instruction.execute = waitGroup;
  } else {
    decodeStart(d);
  }
}

constexpr Opcode kOpcodes[] = {{"cp", decodeCopy}};

} // namespace

std::span<const Opcode> getAsyncCopyOpcodes() { return kOpcodes; }

} // namespace ptxsim
