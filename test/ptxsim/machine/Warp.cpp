// Divergence. Each lane has its own program counter, as on Volta and later. The path of lowest
// rank runs first, which reconverges structured code; correctness depends only on the waits at
// synchronizing instructions.
#include "machine/Warp.h"

#include "machine/Block.h"

#include <algorithm>

namespace ptxsim {
namespace {

class PathRunner {
public:
  explicit PathRunner(Warp &warp)
      : warp(warp), kernel(warp.block->launch.kernel), counters(warp.block->launch.counters) {}

  /// Removes the next runnable path from the warp's list. False if all are waiting.
  bool selectPath() {
    Path *best = nullptr;
    for (Path &path : warp.paths)
      if (!path.waiting && (!best || kernel.code[path.pc].rank < kernel.code[best->pc].rank))
        best = &path;
    if (!best)
      return false;
    pc = best->pc;
    lanes = best->lanes;
    *best = warp.paths.back();
    warp.paths.pop_back();
    return true;
  }

  void runPath() {
    try {
      if (runStraightLine())
        runControl(kernel.code[pc]);
      else
        warp.addPath(pc, lanes);
    } catch (const Fault &fault) {
      warp.block->fail(fault, warp, pc);
    }
  }

private:
  LaneMask getActiveLanes(const Instruction &instruction) const {
    if (!instruction.guarded)
      return lanes;
    const LaneMask guard = getNonzeroLanes(warp.registers[instruction.guard]);
    return lanes & (instruction.guardNegated ? ~guard : guard);
  }

  void countInstructions(uint64_t instructions, LaneMask executing) {
    counters.instructions += instructions;
    counters.threadInstructions += instructions * std::popcount(executing);
  }

  /// True if it stopped at a control instruction, false if at a reconvergence point.
  bool runStraightLine() {
    const bool diverged = !warp.paths.empty();
    const uint32_t start = pc;
    bool mayReconverge = false;
    for (const Instruction *instruction = &kernel.code[pc];
         !mayReconverge && instruction->flow == Flow::Next;) {
      if (const LaneMask active = getActiveLanes(*instruction))
        instruction->execute(*instruction, warp, active);
      ++instruction;
      ++pc;
      mayReconverge = diverged && instruction->startsBlock;
    }
    countInstructions(pc - start, lanes);
    return !mayReconverge;
  }

  void runControl(const Instruction &instruction) {
    const LaneMask active = getActiveLanes(instruction);
    warp.addPath(pc + 1, lanes & ~active);
    if (!active) {
      countInstructions(1, lanes);
      return;
    }
    switch (instruction.flow) {
    case Flow::Branch:
      countInstructions(1, lanes);
      return runBranch(instruction, active);
    case Flow::Exit:
      countInstructions(1, lanes);
      return exitLanes(active);
    case Flow::BlockBarrier:
      suspendLanes(active);
      return;
    default:
      return synchronizeLanes(instruction, active);
    }
  }

  void runBranch(const Instruction &instruction, LaneMask active) {
    const std::span<const uint32_t> targets = kernel.getTargets(instruction);
    if (instruction.inputCount == 0)
      return warp.addPath(targets.front(), active);
    for (const int lane : LaneRange(active)) {
      const uint32_t index = warp.getInput(instruction, 0)[lane];
      if (index >= targets.size())
        throw Fault(Status::IllegalInstruction, lane, "branch index is out of range");
      warp.addPath(targets[index], getLaneBit(lane));
    }
  }

  void exitLanes(LaneMask active) {
    warp.liveLanes &= ~active;
    // Paths that wait at a warp-level instruction no longer wait for these lanes.
    for (Path &path : warp.paths)
      path.waiting &= kernel.code[path.pc].flow == Flow::BlockBarrier;
  }

  void suspendLanes(LaneMask active) {
    warp.paths.push_back({pc, active | takeLanesWaitingAtPc(), true});
  }

  LaneMask takeLanesWaitingAtPc() {
    LaneMask taken = 0;
    std::erase_if(warp.paths, [&](const Path &path) {
      const bool isAtPc = path.waiting && path.pc == pc;
      taken |= isAtPc ? path.lanes : 0;
      return isAtPc;
    });
    return taken;
  }

  /// The live lanes in the member masks of `active`.
  LaneMask getMemberLanes(const Instruction &instruction, LaneMask active) const {
    const VectorRegister &masks = warp.getInput(instruction, instruction.inputCount - 1);
    LaneMask memberLanes = 0;
    LaneMask selfMembers = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      memberLanes |= hasLane(active, lane) ? masks[lane] : 0;
      selfMembers |= masks[lane] & getLaneBit(lane);
    }
    if (const LaneMask nonMembers = active & ~selfMembers)
      throw Fault(Status::IllegalInstruction, getFirstLane(nonMembers),
                  "the thread is not in its own member mask");
    return memberLanes & warp.liveLanes;
  }

  void synchronizeLanes(const Instruction &instruction, LaneMask active) {
    LaneMask missing = getMemberLanes(instruction, active) & ~active;
    if (missing) {
      active |= takeLanesWaitingAtPc();
      missing = getMemberLanes(instruction, active) & ~active;
    }
    if (missing && !(instruction.flow == Flow::WarpBarrier && releaseOtherWarpBarriers(missing)))
      return suspendLanes(active);
    countInstructions(1, active);
    instruction.execute(instruction, warp, active | missing);
    warp.addPath(pc + 1, active);
  }

  /// Resumes the `missing` lanes if all of them wait at other warp barriers.
  bool releaseOtherWarpBarriers(LaneMask missing) {
    const auto isPartner = [&](const Path &path) {
      return path.waiting && kernel.code[path.pc].flow == Flow::WarpBarrier &&
             (path.lanes & missing);
    };
    LaneMask arrived = 0;
    for (const Path &path : warp.paths)
      arrived |= isPartner(path) ? path.lanes : 0;
    if (missing & ~arrived)
      return false;
    for (const Path &path : std::vector(warp.paths)) {
      if (!isPartner(path))
        continue;
      countInstructions(1, path.lanes & missing);
      warp.addPath(path.pc + 1, path.lanes & missing);
    }
    std::erase_if(warp.paths,
                  [&](Path &path) { return isPartner(path) && (path.lanes &= ~missing) == 0; });
    return true;
  }

  Warp &warp;
  const Kernel &kernel;
  Counters &counters;
  uint32_t pc = 0;
  LaneMask lanes = 0;
};

} // namespace

void Warp::run(uint32_t sliceCount) {
  for (PathRunner runner(*this); sliceCount > 0 && runner.selectPath(); --sliceCount)
    runner.runPath();
}

bool Warp::canRun() const {
  return std::any_of(paths.begin(), paths.end(), [](const Path &path) { return !path.waiting; });
}

void Warp::addPath(uint32_t pc, LaneMask lanes) {
  if (!lanes)
    return;
  for (Path &path : paths) {
    if (path.pc == pc && !path.waiting) {
      path.lanes |= lanes;
      return;
    }
  }
  paths.push_back({pc, lanes, false});
}

void Warp::blend(VectorRegister &__restrict target, const VectorRegister &__restrict value,
                 LaneMask active) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const uint32_t keep = (active >> lane & 1) - 1;
    target[lane] = (target[lane] & keep) | (value[lane] & ~keep);
  }
}

} // namespace ptxsim
