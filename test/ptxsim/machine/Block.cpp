#include "machine/Block.h"

#include "machine/Poison.h"

#include <algorithm>
#include <cfenv>
#include <cstring>
#include <numeric>
#include <utility>

namespace ptxsim {
namespace {

/// Long enough that a warp usually reaches its next barrier before another starts, which is the
/// schedule most likely to expose a missing barrier. Finite, so that a warp can spin-wait.
constexpr uint32_t kMaxTimeSlice = 1024;

/// SplitMix64. Unlike <random>'s distributions it produces the same sequence with any standard
/// library.
class RandomGenerator {
public:
  explicit RandomGenerator(uint64_t seed) : state(seed) {}

  uint64_t next() {
    uint64_t value = state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
  }
  uint64_t nextBelow(uint64_t bound) { return next() % bound; }

private:
  uint64_t state;
};

/// The caller may have enabled flush-to-zero or another rounding mode.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }

private:
  std::fenv_t saved{};
};

Layout addDynamicSharedMemory(Layout layout, uint32_t bytes) {
  layout.addDynamicRegion(bytes);
  return layout;
}

std::string formatDim3(const Dim3 &point) {
  return "(" + std::to_string(point[0]) + "," + std::to_string(point[1]) + "," +
         std::to_string(point[2]) + ")";
}

struct Barrier {
  uint32_t number;
  uint32_t threadCount; ///< 0 for all.

  bool operator==(const Barrier &) const = default;
};

/// The barrier at which all live lanes of a warp wait, if there is one.
std::optional<Barrier> findReachedBarrier(const Warp &warp) {
  std::optional<Barrier> reached;
  for (const Path &path : warp.paths) {
    const Instruction &instruction = warp.block->launch.kernel.code[path.pc];
    if (!path.waiting || instruction.flow != Flow::BlockBarrier)
      return std::nullopt;
    const int lane = getFirstLane(path.lanes);
    const Barrier barrier{warp.getInput(instruction, 0)[lane], warp.getInput(instruction, 1)[lane]};
    if (reached && (*reached != barrier || instruction.mode.aligned))
      warp.block->fail({Status::IllegalInstruction, lane, "the warp is split between barriers"},
                       warp, path.pc);
    reached = barrier;
  }
  return reached;
}

} // namespace

void runGrid(const Launch &launch) {
  const DefaultFloatEnvironment environment;
  RandomGenerator rng(launch.seed);
  Block block(launch);
  // A stride that is coprime to the count visits every block, without storing a permutation.
  const uint64_t count = getVolume(launch.grid);
  uint64_t stride = rng.nextBelow(count);
  while (std::gcd(stride, count) != 1)
    ++stride;
  uint64_t index = rng.nextBelow(count);
  for (uint64_t blocksRun = 0; blocksRun < count; ++blocksRun, index = (index + stride) % count)
    block.run(index, rng.next());
}

void BlockMemory::poison() {
  if (std::exchange(used, false))
    std::fill(storage.begin(), storage.end(), std::byte{kPoisonByte});
}

Block::Block(const Launch &launch)
    : launch(launch), threadCount(getVolume(launch.blockShape)),
      sharedLayout(addDynamicSharedMemory(launch.kernel.sharedLayout, launch.dynamicSharedBytes)),
      shared(sharedLayout.bytes()), local(size_t{threadCount} * launch.kernel.localLayout.bytes()),
      sharedRaceDetector(sharedLayout.bytes(), threadCount),
      warps((threadCount + kWarpSize - 1) / kWarpSize) {
  uint32_t firstThread = 0;
  for (Warp &warp : warps) {
    warp.block = this;
    warp.firstThread = std::exchange(firstThread, firstThread + kWarpSize);
    warp.registers.resize(launch.kernel.registerCount);
    for (const FixedRegister &fixed : launch.kernel.fixedRegisters)
      initializeRegister(warp, fixed);
  }
}

void Block::initializeRegister(Warp &warp, const FixedRegister &fixed) const {
  VectorRegister &reg = warp.registers[fixed.reg];
  ThreadPosition position{launch.grid, launch.blockShape, index, warp.firstThread,
                          launch.dynamicSharedBytes};
  if (!fixed.special || fixed.special->variesByBlock)
    return reg.fill(fixed.special ? fixed.special->read(position) : fixed.literal);
  for (uint32_t &value : reg) {
    value = fixed.special->read(position);
    ++position.thread;
  }
}

void Block::resetState() {
  shared.poison();
  local.poison();
  globalRaceDetector.beginBlock();
  sharedRaceDetector.recordBlockBarrier();
  for (const FixedRegister &fixed : launch.kernel.fixedRegisters)
    if (fixed.special && fixed.special->variesByBlock)
      for (Warp &warp : warps)
        initializeRegister(warp, fixed);
  for (Warp &warp : warps) {
    const uint32_t remaining = threadCount - warp.firstThread;
    warp.liveLanes =
        remaining >= kWarpSize ? kAllLanes : getLaneBit(static_cast<int>(remaining)) - 1;
    warp.addPath(0, warp.liveLanes);
    for (const RegisterIndex reg : launch.kernel.uninitializedRegisters)
      warp.registers[reg].fill(kPoisonWord);
    for (AsyncQueue &queue : warp.asyncQueues)
      queue.copies.clear();
  }
}

void Block::run(uint64_t linearIndex, uint64_t seed) {
  index = delinearize(linearIndex, launch.grid);
  resetState();
  RandomGenerator rng(seed);
  const uint64_t instructionsBefore = launch.counters.instructions;
  const auto reportHang = [&](const Warp &warp, Status status, const char *cause) {
    const Path &path = warp.paths.front();
    fail({status, getFirstLane(path.lanes), cause}, warp, path.pc);
  };

  std::array<Warp *, kWarpSize> ready{};
  while (true) {
    releaseBarrier();
    size_t readyCount = 0;
    for (Warp &warp : warps)
      if (warp.canRun())
        ready[readyCount++] = &warp;
    if (readyCount == 0)
      break;
    Warp &warp = *ready[rng.nextBelow(readyCount)];
    if (launch.counters.instructions - instructionsBefore > launch.instructionLimit)
      reportHang(warp, Status::LaunchTimeout, "the block exceeded the instruction limit");
    warp.run(1 + rng.nextBelow(kMaxTimeSlice));
  }
  for (const Warp &warp : warps)
    if (warp.liveLanes)
      reportHang(warp, Status::LaunchTimeout,
                 "deadlock: this thread waits for threads that cannot arrive");
}

/// Runs after every time slice, which can complete at most one barrier.
void Block::releaseBarrier() {
  std::array<std::optional<Barrier>, kWarpSize> reached;
  size_t liveWarpCount = 0;
  for (size_t i = 0; i < warps.size(); ++i) {
    reached[i] = findReachedBarrier(warps[i]);
    liveWarpCount += warps[i].liveLanes != 0;
  }
  const auto end = reached.begin() + warps.size();
  const auto complete = std::find_if(reached.begin(), end, [&](const auto &barrier) {
    return barrier && static_cast<size_t>(std::count(reached.begin(), end, barrier)) >=
                          (barrier->threadCount ? barrier->threadCount / kWarpSize : liveWarpCount);
  });
  if (complete == end)
    return;
  std::vector<Warp *> arrived;
  for (size_t i = 0; i < warps.size(); ++i)
    if (reached[i] == *complete)
      arrived.push_back(&warps[i]);
  releaseWarps(arrived);
}

void Block::releaseWarps(const std::vector<Warp *> &arrived) {
  const std::vector<Instruction> &code = launch.kernel.code;
  barrierVote = {};
  for (const Warp *warp : arrived) {
    for (const Path &path : warp->paths) {
      barrierVote.threadCount += std::popcount(path.lanes);
      barrierVote.trueCount +=
          std::popcount(path.lanes & warp->getPredicateInput(code[path.pc], 2));
      ++launch.counters.instructions;
    }
  }
  launch.counters.threadInstructions += barrierVote.threadCount;
  sharedRaceDetector.recordBlockBarrier();
  for (Warp *warp : arrived) {
    for (Path &path : warp->paths) {
      code[path.pc].execute(code[path.pc], *warp, path.lanes);
      path = {path.pc + 1, path.lanes, false};
    }
  }
}

void Block::fail(const Fault &fault, const Warp &warp, uint32_t pc) const {
  throw Error(fault.status,
              "kernel " + launch.kernel.name + ", PTX line " +
                  std::to_string(launch.kernel.code[pc].line) + ", block " + formatDim3(index) +
                  ", thread " +
                  formatDim3(delinearize(warp.firstThread + fault.lane, launch.blockShape)) + ": " +
                  fault.what());
}

} // namespace ptxsim
