#pragma once

#include "machine/Lanes.h"

#include <cstddef>
#include <vector>

namespace ptxsim {

struct Block;

/// Lanes that are at the same instruction.
struct Path {
  uint32_t pc;
  LaneMask lanes;
  bool waiting;
};

/// A cp.async that has read its source and not yet reached shared memory.
struct PendingCopy {
  uint32_t group;
  uint32_t offset;
  uint32_t bytes;
  uint32_t line;
  std::array<std::byte, 16> data;
};

struct AsyncQueue {
  std::vector<PendingCopy> copies;
  uint32_t committedGroups = 0;
};

struct Warp {
  std::vector<VectorRegister> registers;
  Block *block = nullptr;
  uint32_t firstThread = 0;
  LaneMask liveLanes = 0;
  std::vector<Path> paths;
  std::array<AsyncQueue, kWarpSize> asyncQueues;

  const VectorRegister &getInput(const Instruction &instruction, int index) const {
    return registers[instruction.inputs[index]];
  }

  /// Inputs `index` and `index + 1` as the halves of one value.
  uint64_t getWideInput(const Instruction &instruction, int index, int lane) const {
    return getInput(instruction, index)[lane] | uint64_t{getInput(instruction, index + 1)[lane]}
                                                    << 32;
  }

  void setOutput(const Instruction &instruction, int index, const VectorRegister &value,
                 LaneMask active) {
    VectorRegister &target = registers[instruction.outputs[index]];
    if (active == kAllLanes)
      target = value;
    else
      blend(target, value, active);
  }

  /// The lanes in which a predicate input is true, after any negation.
  LaneMask getPredicateInput(const Instruction &instruction, int index) const {
    return getNonzeroLanes(getInput(instruction, index)) ^
           (instruction.mode.negate ? kAllLanes : 0);
  }

  /// Runs until every lane has exited or is waiting, or for `sliceCount` straight-line segments.
  void run(uint32_t sliceCount);
  bool canRun() const;
  /// Adds lanes at `pc`, merging them with any that are ready to run there.
  void addPath(uint32_t pc, LaneMask lanes);

private:
  static void blend(VectorRegister &__restrict target, const VectorRegister &__restrict value,
                    LaneMask active);
};

} // namespace ptxsim
