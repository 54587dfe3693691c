#pragma once

#include "program/Kernel.h"

namespace ptxsim {

struct BasicBlock {
  uint32_t begin = 0;
  uint32_t end = 0;
  std::vector<uint32_t> successors;
  std::vector<uint32_t> predecessors;
};

/// Block 0 is the entry. The kernel must end in an unguarded exit.
std::vector<BasicBlock> findBasicBlocks(const Kernel &kernel);

/// Sets Instruction::startsBlock and Instruction::rank. Compilers emit blocks in any order, so
/// ranks follow the graph: a join ranks after both its arms, and a loop's exits after all its body.
void rankInstructions(Kernel &kernel, const std::vector<BasicBlock> &blocks);

/// Lets PTX registers with disjoint live ranges share a vector register. A kernel with tens of
/// thousands of registers then fits the host's cache, and only Kernel::uninitializedRegisters need
/// poison.
void allocateRegisters(Kernel &kernel, const std::vector<BasicBlock> &blocks);

} // namespace ptxsim
