// Worker threads that run one job at a time together with the calling thread.
#pragma once

#include "host/Cpu.h"

#include <atomic>
#include <cstdint>
#include <thread>

namespace readkv {

using Task = void (*)(void *argument, int32_t worker);

class ThreadPool {
public:
  /// The caller counts as one of the `threads`.
  explicit ThreadPool(int32_t threads);
  ThreadPool(const ThreadPool &) = delete;
  ~ThreadPool();

  /// Runs `task` on the calling thread as worker 0, and submits it to workers 1 to `workerCount`
  /// - 1. It is cancelled for workers that have not started when worker 0 returns, and is not
  /// submitted while they run another job. Worker 0 must therefore be able to complete the job
  /// alone.
  void run(int32_t workerCount, Task task, void *argument);

private:
  class WorkerGroup;

  WorkerGroup &getCurrentWorkerGroup();

  int32_t threads;
  std::atomic<WorkerGroup *> workerGroup;
};

/// For short waits. It eventually yields, in case the other thread needs this core.
template <class Condition>
void spinUntil(Condition condition) {
  constexpr int kSpinsBeforeYielding = 1000;
  for (int spins = 0; !condition();) {
    if (spins < kSpinsBeforeYielding) {
      ++spins;
      pauseCpu();
    } else {
      std::this_thread::yield();
    }
  }
}

} // namespace readkv
