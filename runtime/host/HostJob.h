// Distributes the work of one launch among the CPU's threads.
#pragma once

#include "kernel/Device.h"

#include <atomic>

namespace readkv {

struct HostPhase {
  void (*function)(const uint64_t *words, int32_t workItem, int32_t split, int32_t splits,
                   void *itemWorkspace, void *scratch);
  bool perSplit;
};

/// Workers first claim entire budget groups, and run each in a workspace that stays in their own
/// CPU cache. The remaining groups, which would leave workers idle, are shared: all workers claim
/// their steps, phase by phase. Most kernels have groups of one work item.
///
/// A worker waits only for steps that another has already started. Any subset of the workers can
/// therefore complete the job, concurrently or sequentially, and no barrier is needed.
class HostJob {
public:
  HostJob(std::span<const HostPhase> phases, size_t scratchBytes, const Launch &launch,
          int32_t threads);

  /// One workspace for each thread, and one for each shared group.
  static int32_t getMaxWorkspaceCount(int32_t threads) { return 2 * threads - 1; }

  int32_t getWorkerCount() const { return workerCount; }

  /// The task for a parallel loop. `job` is a HostJob.
  static void runWorker(void *job, int32_t worker) noexcept;

private:
  int32_t getSplitCount(const HostPhase &phase) const {
    return phase.perSplit ? launch.grid.splits : 1;
  }
  /// The steps of one group: one for each work item and split.
  int64_t getStepCount(const HostPhase &phase) const {
    return int64_t{launch.grid.groupSize} * getSplitCount(phase);
  }
  void runStep(const HostPhase &phase, int64_t group, int64_t step, int64_t workspaceIndex,
               int32_t worker) const;
  void runExclusiveGroups(int32_t worker);
  void runSharedGroups(int32_t worker);

  std::span<const HostPhase> phases;
  size_t scratchBytes;
  const Launch &launch;
  int32_t workerCount;
  int32_t exclusiveGroups;

  alignas(128) std::atomic<int64_t> nextExclusiveGroup = 0;
  /// Steps of the shared groups are ordered by chunk, phase, group, work item and split.
  alignas(128) std::atomic<int64_t> nextStep = 0;
  alignas(128) std::atomic<int64_t> finishedSteps = 0;
};

} // namespace readkv
