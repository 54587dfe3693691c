// The CPU's scheduler in isolation, with mock phases that record their calls.
#include "host/HostJob.h"
#include "host/ThreadPool.h"

#include <algorithm>
#include <gtest/gtest.h>

using namespace readkv;

namespace {

/// Not atomic, so that ThreadSanitizer detects missing synchronization.
struct ItemWorkspace {
  int32_t workItem;
  int32_t splitRunCounts[7];
};

struct JobRecord {
  std::vector<int> completionCounts;
  int32_t groupSize;
  std::atomic<int> errorCount = 0;
};

JobRecord &getRecord(const uint64_t *words) { return *reinterpret_cast<JobRecord *>(words[0]); }

void beginItem(const uint64_t *, int32_t workItem, int32_t, int32_t, void *workspace, void *) {
  *static_cast<ItemWorkspace *>(workspace) = {workItem, {}};
}

void runSplit(const uint64_t *words, int32_t workItem, int32_t split, int32_t, void *workspace,
              void *scratch) {
  ItemWorkspace &itemWorkspace = *static_cast<ItemWorkspace *>(workspace);
  int32_t &scratchValue = *static_cast<int32_t *>(scratch) = workItem * 8 + split;
  std::this_thread::yield();
  ++itemWorkspace.splitRunCounts[split];
  getRecord(words).errorCount +=
      itemWorkspace.workItem != workItem || scratchValue != workItem * 8 + split;
}

void finishItem(const uint64_t *words, int32_t workItem, int32_t, int32_t splits, void *workspace,
                void *) {
  const ItemWorkspace &itemWorkspace = *static_cast<ItemWorkspace *>(workspace);
  JobRecord &record = getRecord(words);
  record.errorCount +=
      itemWorkspace.workItem != workItem ||
      std::count(itemWorkspace.splitRunCounts, itemWorkspace.splitRunCounts + splits, 1) != splits;
  // The workspaces of a group are contiguous, and all its items have finished the previous phase.
  const int32_t member = workItem % record.groupSize;
  const ItemWorkspace &last = (&itemWorkspace)[record.groupSize - 1 - member];
  record.errorCount += last.workItem != workItem - member + record.groupSize - 1 ||
                       last.splitRunCounts[splits - 1] != 1;
  ++record.completionCounts[workItem];
}

constexpr HostPhase kPhases[] = {{beginItem, false}, {runSplit, true}, {finishItem, false}};

/// Whether `execute` ran each step once, in order, and with exclusive use of its workspace.
template <class Execute>
bool runsCorrectly(int32_t threads, int32_t workItemCount, int32_t splits, int32_t groupSize,
                   int32_t workspaceCount, Execute execute) {
  JobRecord record{std::vector<int>(workItemCount), groupSize};
  const uint64_t word = reinterpret_cast<uintptr_t>(&record);
  const size_t scratchBytes = threads * sizeof(int32_t);
  std::vector<std::byte> workspace(scratchBytes +
                                   sizeof(ItemWorkspace) * groupSize * workspaceCount);
  const Launch launch{
      {&word, 1},
      {workItemCount, splits, int64_t{splits} * 1024, sizeof(ItemWorkspace), groupSize},
      {workspace.size(), scratchBytes, workspaceCount},
      workspace.data(),
      nullptr};
  HostJob job(kPhases, sizeof(int32_t), launch, threads);
  execute(job);
  return record.errorCount == 0 && std::ranges::count(record.completionCounts, 1) == workItemCount;
}

template <class Execute>
void expectAllGridsToRun(int32_t threads, Execute execute) {
  for (int32_t groupCount = 1; groupCount <= 11; ++groupCount)
    for (const auto &[splits, groupSize] : {std::pair{1, 1}, {2, 1}, {7, 1}, {1, 2}, {2, 3}})
      for (int32_t workspaceCount = 1;
           workspaceCount <= std::min(groupCount, HostJob::getMaxWorkspaceCount(threads));
           ++workspaceCount)
        EXPECT_TRUE(runsCorrectly(threads, groupCount * groupSize, splits, groupSize,
                                  workspaceCount, execute))
            << threads << " threads, " << groupCount << " groups of " << groupSize << ", " << splits
            << " splits, " << workspaceCount << " workspaces";
}

} // namespace

TEST(Scheduler, RunsAllGridsOnThreadPool) {
  for (const int32_t threads : {1, 2, 3, 4}) {
    ThreadPool threadPool(threads);
    expectAllGridsToRun(threads, [&](HostJob &job) {
      threadPool.run(job.getWorkerCount(), HostJob::runWorker, &job);
    });
  }
}

TEST(Scheduler, CompletesWithSequentialWorkers) {
  expectAllGridsToRun(4, [](HostJob &job) {
    for (int32_t worker = job.getWorkerCount() - 1; worker >= 0; --worker)
      HostJob::runWorker(&job, worker);
  });
}

TEST(Scheduler, DistributesSplitsOfOneWorkItem) {
  const Launch launch{{}, {1, 7, 7168, 0}, {0, 0, 1}, nullptr, nullptr};
  EXPECT_EQ(HostJob(kPhases, 0, launch, 4).getWorkerCount(), 4);
}

TEST(Scheduler, RunsSmallJobsOnCallingThread) {
  const Launch launch{{}, {3, 1, 1, 0}, {0, 0, 7}, nullptr, nullptr};
  EXPECT_EQ(HostJob(kPhases, 0, launch, 4).getWorkerCount(), 1);
}

TEST(Scheduler, ThreadPoolWakesEverySleepingWorker) {
  constexpr int32_t kThreads = 4;
  ThreadPool threadPool(kThreads);
  for (int round = 0; round < 50; ++round) {
    // Before, during and after the time at which the workers go to sleep.
    std::this_thread::sleep_for(std::chrono::microseconds(round * round / 2));
    std::atomic<int> arrived = 0;
    const auto waitForAllWorkers = [](void *argument, int32_t worker) {
      auto &all = *static_cast<std::atomic<int> *>(argument);
      all |= 1 << worker;
      spinUntil([&] { return all == (1 << kThreads) - 1; });
    };
    threadPool.run(kThreads, waitForAllWorkers, &arrived);
    EXPECT_EQ(arrived, (1 << kThreads) - 1);
  }
}

TEST(Scheduler, ThreadPoolSupportsConcurrentCallers) {
  ThreadPool threadPool(3);
  std::vector<std::jthread> callers(3);
  for (std::jthread &caller : callers)
    caller = std::jthread([&] {
      expectAllGridsToRun(
          3, [&](HostJob &job) { threadPool.run(job.getWorkerCount(), HostJob::runWorker, &job); });
    });
}
