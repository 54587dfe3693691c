#include "host/HostJob.h"

#include "host/ThreadPool.h"

#include <algorithm>

namespace readkv {
namespace {

/// A job of up to this many tokens takes about as long as waking a thread.
constexpr int64_t kMaxSerialTokens = 3;

} // namespace

HostJob::HostJob(std::span<const HostPhase> phases, size_t scratchBytes, const Launch &launch,
                 int32_t threads)
    : phases(phases), scratchBytes(scratchBytes), launch(launch) {
  const Grid &grid = launch.grid;
  const bool isSerial = grid.workItems * std::max<int64_t>(grid.tokens, 1) <= kMaxSerialTokens;
  int64_t maxParallelSteps = 1;
  for (const HostPhase &phase : phases)
    maxParallelSteps = std::max(maxParallelSteps, getStepCount(phase));
  const int32_t workspaceCount = launch.chunks.chunkSize;
  workerCount = isSerial
                    ? 1
                    : std::min<int64_t>(threads, std::min(grid.getGroupCount(), workspaceCount) *
                                                     maxParallelSteps);

  const int32_t remainder = maxParallelSteps == 1 ? 0 : grid.getGroupCount() % workerCount;
  exclusiveGroups =
      workerCount + remainder <= workspaceCount ? grid.getGroupCount() - remainder : 0;
}

void HostJob::runWorker(void *job, int32_t worker) noexcept {
  const KernelFloatMode mode;
  auto &self = *static_cast<HostJob *>(job);
  self.runExclusiveGroups(worker);
  self.runSharedGroups(worker);
}

void HostJob::runStep(const HostPhase &phase, int64_t group, int64_t step, int64_t workspaceIndex,
                      int32_t worker) const {
  const Grid &grid = launch.grid;
  const auto [member, split] = std::lldiv(step, getSplitCount(phase));
  phase.function(launch.words.data(), group * grid.groupSize + member, split, grid.splits,
                 launch.getItemWorkspace() +
                     (workspaceIndex * grid.groupSize + member) * grid.itemBytes,
                 launch.workspace + worker * scratchBytes);
}

void HostJob::runExclusiveGroups(int32_t worker) {
  for (int64_t group = nextExclusiveGroup++; group < exclusiveGroups; group = nextExclusiveGroup++)
    for (const HostPhase &phase : phases)
      for (int64_t step = 0; step < getStepCount(phase); ++step)
        runStep(phase, group, step, worker, worker);
}

void HostJob::runSharedGroups(int32_t worker) {
  const int32_t firstWorkspaceIndex = exclusiveGroups > 0 ? workerCount : 0;
  const int64_t chunkGroups = launch.chunks.chunkSize - firstWorkspaceIndex;
  int64_t step = nextStep++;
  int64_t phaseBegin = 0;
  for (int64_t firstGroup = exclusiveGroups; firstGroup < launch.grid.getGroupCount();
       firstGroup += chunkGroups) {
    const int64_t groups = std::min(chunkGroups, launch.grid.getGroupCount() - firstGroup);
    for (const HostPhase &phase : phases) {
      const int64_t phaseEnd = phaseBegin + groups * getStepCount(phase);
      // Phases complete in order, so the count of finished steps identifies the current phase.
      if (step < phaseEnd)
        spinUntil([&] { return finishedSteps >= phaseBegin; });
      for (; step < phaseEnd; step = nextStep++) {
        const auto [group, stepInGroup] = std::lldiv(step - phaseBegin, getStepCount(phase));
        runStep(phase, firstGroup + group, stepInGroup, firstWorkspaceIndex + group, worker);
        ++finishedSteps;
      }
      phaseBegin = phaseEnd;
    }
  }
}

} // namespace readkv
