#include "program/ControlFlow.h"

#include <algorithm>
#include <numeric>

namespace ptxsim {
namespace {

using BlockList = std::vector<uint32_t>;

bool endsBlock(const Instruction &instruction) {
  return instruction.flow == Flow::Branch || instruction.flow == Flow::Exit;
}

/// Orders blocks topologically, with each loop kept together and ordered the same way inside.
class LoopNestOrder {
public:
  explicit LoopNestOrder(const std::vector<BasicBlock> &blocks)
      : blocks(blocks), unvisited(blocks.size()) {
    BlockList all(blocks.size());
    std::iota(all.begin(), all.end(), 0);
    append(all);
  }

  BlockList order;

private:
  /// A component's first block is its loop header. Without it the rest has only inner loops.
  void append(const BlockList &region) {
    for (BlockList &component : findStronglyConnectedComponents(region)) {
      order.push_back(component.back());
      component.pop_back();
      std::sort(component.begin(), component.end());
      append(component);
    }
  }

  /// Kosaraju's algorithm. Returns the components in topological order, each with its header last.
  std::vector<BlockList> findStronglyConnectedComponents(const BlockList &region) {
    BlockList finished;
    markUnvisited(region);
    for (const uint32_t block : region)
      visitPostorder(block, &BasicBlock::successors, finished);

    std::vector<BlockList> components;
    markUnvisited(region);
    for (auto block = finished.rbegin(); block != finished.rend(); ++block)
      if (unvisited[*block])
        visitPostorder(*block, &BasicBlock::predecessors, components.emplace_back());
    return components;
  }

  void markUnvisited(const BlockList &region) {
    for (const uint32_t block : region)
      unvisited[block] = true;
  }

  void visitPostorder(uint32_t root, BlockList BasicBlock::*edges, BlockList &finished) {
    std::vector<std::pair<uint32_t, size_t>> stack;
    const auto enter = [&](uint32_t block) {
      if (unvisited[block])
        stack.emplace_back(block, 0);
      unvisited[block] = false;
    };
    for (enter(root); !stack.empty();) {
      auto &[block, nextEdge] = stack.back();
      if (const BlockList &neighbours = blocks[block].*edges; nextEdge < neighbours.size()) {
        enter(neighbours[nextEdge++]);
      } else {
        finished.push_back(block);
        stack.pop_back();
      }
    }
  }

  const std::vector<BasicBlock> &blocks;
  std::vector<bool> unvisited;
};

} // namespace

std::vector<BasicBlock> findBasicBlocks(const Kernel &kernel) {
  const std::vector<Instruction> &code = kernel.code;
  std::vector<bool> isTarget(code.size());
  for (const uint32_t target : kernel.branchTargets)
    isTarget[target] = true;

  std::vector<BasicBlock> blocks;
  std::vector<uint32_t> blockOf(code.size());
  for (uint32_t pc = 0; pc < code.size(); ++pc) {
    if (pc == 0 || isTarget[pc] || endsBlock(code[pc - 1]))
      blocks.emplace_back().begin = pc;
    blocks.back().end = pc + 1;
    blockOf[pc] = blocks.size() - 1;
  }

  for (uint32_t from = 0; from < blocks.size(); ++from) {
    const auto link = [&](uint32_t pc) {
      blocks[from].successors.push_back(blockOf[pc]);
      blocks[blockOf[pc]].predecessors.push_back(from);
    };
    const Instruction &last = code[blocks[from].end - 1];
    for (const uint32_t target : kernel.getTargets(last))
      link(target);
    if (!endsBlock(last) || last.guarded)
      link(blocks[from].end);
  }
  return blocks;
}

void rankInstructions(Kernel &kernel, const std::vector<BasicBlock> &blocks) {
  const LoopNestOrder nest(blocks);
  uint32_t rank = 0;
  for (const uint32_t block : nest.order) {
    kernel.code[blocks[block].begin].startsBlock = true;
    for (uint32_t pc = blocks[block].begin; pc < blocks[block].end; ++pc)
      kernel.code[pc].rank = rank++;
  }
}

} // namespace ptxsim
