#pragma once

#include "Error.h"
#include "machine/GlobalMemory.h"
#include "machine/GlobalRaceDetector.h"
#include "machine/SharedRaceDetector.h"
#include "machine/Statistics.h"
#include "machine/Warp.h"
#include "program/Kernel.h"

namespace ptxsim {

struct Launch {
  const Kernel &kernel;
  Dim3 grid;
  Dim3 blockShape;
  uint32_t dynamicSharedBytes;
  std::vector<std::byte> parameters;
  const GlobalMemory &memory;
  Counters &counters;
  AddressRange watchedRange;
  uint64_t seed;
  /// A block that runs more warp instructions than this times out.
  uint64_t instructionLimit;
  bool checksGlobalRaces;
};

/// Runs the blocks one at a time, in an order that the seed determines. Throws an Error on a fault.
/// A block that spin-waits for a block that has not started therefore times out, as it may on a
/// GPU, and a wait for an earlier block never spins. Memory is sequentially consistent.
void runGrid(const Launch &launch);

/// The shared or local memory of the running block.
class BlockMemory {
public:
  explicit BlockMemory(size_t bytes) : storage(bytes) {}

  std::byte *getData() {
    used = true;
    return storage.data();
  }
  /// Does nothing if the previous block did not access the memory.
  void poison();

private:
  std::vector<std::byte> storage;
  bool used = true;
};

/// The state of the running block. One object is reused for every block of a launch.
struct Block {
  explicit Block(const Launch &launch);
  Block(const Block &) = delete;

  void run(uint64_t linearIndex, uint64_t seed);
  /// Aborts the launch with the location of the fault.
  [[noreturn]] void fail(const Fault &fault, const Warp &warp, uint32_t pc) const;

  const Launch &launch;
  const uint32_t threadCount;
  const Layout sharedLayout;
  BlockMemory shared;
  BlockMemory local;
  SharedRaceDetector sharedRaceDetector;
  GlobalRaceDetector globalRaceDetector;
  std::vector<Warp> warps;
  /// The predicates at the barrier being released, for bar.red.
  struct {
    uint32_t threadCount = 0;
    uint32_t trueCount = 0;
  } barrierVote;

private:
  void resetState();
  void initializeRegister(Warp &warp, const FixedRegister &fixed) const;
  void releaseBarrier();
  void releaseWarps(const std::vector<Warp *> &arrived);

  Dim3 index{};
};

} // namespace ptxsim
