// Linear-scan register allocation. A lane writes only its own element of a vector register, so
// per-thread liveness suffices even if the warp diverges.
#include "program/ControlFlow.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace ptxsim {
namespace {

constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();

struct LiveRange {
  /// In ranks, so that the textual order of blocks does not lengthen a range.
  uint32_t first = kNone;
  uint32_t last = 0;
  bool liveAtEntry = false;
  std::vector<uint32_t> readingBlocks; ///< Blocks with an upward-exposed use.
  std::vector<uint32_t> writingBlocks;

  void extendTo(uint32_t rank) {
    first = std::min(first, rank);
    last = std::max(last, rank);
  }
};

template <class Visit>
void forEachRead(Instruction &instruction, Visit visit) {
  std::for_each_n(instruction.inputs.begin(), instruction.inputCount, visit);
  if (instruction.guarded)
    visit(instruction.guard);
}

template <class Visit>
void forEachWrite(Instruction &instruction, Visit visit) {
  std::for_each_n(instruction.outputs.begin(), instruction.outputCount, visit);
}

bool endsWith(const std::vector<uint32_t> &list, uint32_t block) {
  return !list.empty() && list.back() == block;
}

std::vector<LiveRange> collectUsesAndDefinitions(Kernel &kernel,
                                                 const std::vector<BasicBlock> &blocks) {
  std::vector<LiveRange> liveRanges(kernel.registerCount);
  for (uint32_t block = 0; block < blocks.size(); ++block) {
    for (uint32_t pc = blocks[block].begin; pc < blocks[block].end; ++pc) {
      Instruction &instruction = kernel.code[pc];
      forEachRead(instruction, [&](RegisterIndex reg) {
        LiveRange &range = liveRanges[reg];
        range.extendTo(instruction.rank);
        if (!endsWith(range.writingBlocks, block) && !endsWith(range.readingBlocks, block))
          range.readingBlocks.push_back(block);
      });
      forEachWrite(instruction, [&](RegisterIndex reg) {
        LiveRange &range = liveRanges[reg];
        range.extendTo(instruction.rank);
        // The old value survives a guarded write.
        if (!instruction.guarded && !endsWith(range.writingBlocks, block))
          range.writingBlocks.push_back(block);
      });
    }
  }
  return liveRanges;
}

/// Walks back from each read to the writes that reach it.
void extendAcrossBlocks(std::vector<LiveRange> &liveRanges, const Kernel &kernel,
                        const std::vector<BasicBlock> &blocks) {
  std::vector<RegisterIndex> visitedFor(blocks.size(), kNone);
  for (RegisterIndex reg = 0; reg < liveRanges.size(); ++reg) {
    LiveRange &range = liveRanges[reg];
    for (std::vector<uint32_t> &pending = range.readingBlocks; !pending.empty();) {
      const uint32_t block = pending.back();
      pending.pop_back();
      if (std::exchange(visitedFor[block], reg) == reg)
        continue;
      range.extendTo(kernel.code[blocks[block].begin].rank);
      range.liveAtEntry |= block == 0;
      for (const uint32_t predecessor : blocks[block].predecessors) {
        range.extendTo(kernel.code[blocks[predecessor].end - 1].rank);
        if (!std::binary_search(range.writingBlocks.begin(), range.writingBlocks.end(),
                                predecessor))
          pending.push_back(predecessor);
      }
    }
  }
}

} // namespace

void allocateRegisters(Kernel &kernel, const std::vector<BasicBlock> &blocks) {
  std::vector<LiveRange> liveRanges = collectUsesAndDefinitions(kernel, blocks);
  std::vector<RegisterIndex> renamed(kernel.registerCount, kNone);
  kernel.registerCount = 0;
  for (FixedRegister &fixed : kernel.fixedRegisters) {
    liveRanges[fixed.reg] = {};
    fixed.reg = renamed[fixed.reg] = kernel.registerCount++;
  }
  extendAcrossBlocks(liveRanges, kernel, blocks);

  std::vector<std::vector<RegisterIndex>> startingAt(kernel.code.size()),
      endingAt(kernel.code.size());
  for (RegisterIndex reg = 0; reg < liveRanges.size(); ++reg) {
    if (liveRanges[reg].first == kNone)
      continue;
    startingAt[liveRanges[reg].first].push_back(reg);
    endingAt[liveRanges[reg].last].push_back(reg);
  }

  std::vector<RegisterIndex> unused;
  for (uint32_t rank = 0; rank < kernel.code.size(); ++rank) {
    for (const RegisterIndex reg : startingAt[rank]) {
      if (unused.empty())
        unused.push_back(kernel.registerCount++);
      renamed[reg] = unused.back();
      unused.pop_back();
      if (liveRanges[reg].liveAtEntry)
        kernel.uninitializedRegisters.push_back(renamed[reg]);
    }
    for (const RegisterIndex reg : endingAt[rank])
      unused.push_back(renamed[reg]);
  }

  const auto rename = [&](RegisterIndex &reg) { reg = renamed[reg]; };
  for (Instruction &instruction : kernel.code) {
    forEachRead(instruction, rename);
    forEachWrite(instruction, rename);
  }
}

} // namespace ptxsim
