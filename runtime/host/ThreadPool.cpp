#include "host/ThreadPool.h"

#include "support/Error.h"
#include "support/Process.h"

#include <chrono>
#include <condition_variable>
#include <span>

namespace readkv {
namespace {

/// Covers the interval between consecutive calls, without taking cores from the caller's threads.
constexpr std::chrono::microseconds kSpinBeforeSleep{50};

enum class State { Idle, Pending, Running, Stopped };

/// Aligned so that no two threads spin on neighbouring cache lines.
struct alignas(128) Worker {
  std::atomic<State> state = State::Idle;
  std::atomic<bool> isSleeping = false;
  std::thread thread;

  bool tryTransition(State from, State to) { return state.compare_exchange_strong(from, to); }
};

} // namespace

/// The threads of one process. A forked child has none of them and may inherit locked mutexes, so
/// it leaks its parent's group and creates a new one.
class ThreadPool::WorkerGroup {
public:
  explicit WorkerGroup(int32_t threads) : workers(threads - 1) {
    try {
      for (int32_t index = 1; index < threads; ++index)
        workers[index - 1].thread = std::thread(&WorkerGroup::runWorkerLoop, this, index);
    } catch (const std::system_error &error) {
      stopWorkers();
      fail(READKV_UNAVAILABLE, "cannot start {} threads ({}). Lower READKV_NUM_THREADS.", threads,
           error.what());
    }
  }
  ~WorkerGroup() { stopWorkers(); }

  bool isInThisProcess() const { return depth == getForkDepth(); }

  void run(int32_t workerCount, Task newTask, void *newArgument) {
    if (busy.test_and_set(std::memory_order_acquire))
      return newTask(newArgument, 0);
    task = newTask;
    argument = newArgument;
    const std::span selected(workers.data(), workerCount - 1);
    notifyWorkers(selected, State::Pending);
    task(argument, 0);
    for (Worker &worker : selected)
      if (!worker.tryTransition(State::Pending, State::Idle))
        spinUntil([&] { return worker.state == State::Idle; });
    busy.clear(std::memory_order_release);
  }

private:
  /// A worker sets `isSleeping` and then reads `state`, and this does the reverse, so at least one
  /// sees the other's write and no notification is lost.
  void notifyWorkers(std::span<Worker> selected, State state) {
    bool isAnySleeping = false;
    for (Worker &worker : selected) {
      worker.state = state;
      isAnySleeping |= worker.isSleeping;
    }
    if (isAnySleeping) {
      const std::lock_guard lock(mutex);
      wakeCondition.notify_all();
    }
  }

  void waitForTask(Worker &self) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinBeforeSleep;
    while (std::chrono::steady_clock::now() < deadline) {
      if (self.state != State::Idle)
        return;
      pauseCpu();
    }
    std::unique_lock lock(mutex);
    self.isSleeping = true;
    // No predicate: a worker whose task was cancelled spins again, and is ready for the next.
    if (self.state == State::Idle)
      wakeCondition.wait(lock); // NOLINT(bugprone-spuriously-wake-up-functions)
    self.isSleeping = false;
  }

  void runWorkerLoop(int32_t worker) {
    Worker &self = workers[worker - 1];
    while (self.state != State::Stopped) {
      waitForTask(self);
      if (self.tryTransition(State::Pending, State::Running)) {
        task(argument, worker);
        self.state = State::Idle;
      }
    }
  }

  void stopWorkers() {
    notifyWorkers(workers, State::Stopped);
    for (Worker &worker : workers)
      if (worker.thread.joinable())
        worker.thread.join();
  }

  const unsigned depth = getForkDepth();
  std::vector<Worker> workers;
  std::atomic_flag busy;
  Task task = nullptr;
  void *argument = nullptr;
  std::mutex mutex;
  std::condition_variable wakeCondition;
};

ThreadPool::ThreadPool(int32_t threads) : threads(threads), workerGroup(new WorkerGroup(threads)) {}

ThreadPool::~ThreadPool() {
  if (WorkerGroup *last = workerGroup; last->isInThisProcess())
    delete last;
}

ThreadPool::WorkerGroup &ThreadPool::getCurrentWorkerGroup() {
  if (!workerGroup.load()->isInThisProcess()) {
    const std::lock_guard lock(getForkSafeMutex());
    if (!workerGroup.load()->isInThisProcess())
      workerGroup = new WorkerGroup(threads);
  }
  return *workerGroup;
}

void ThreadPool::run(int32_t workerCount, Task task, void *argument) {
  getCurrentWorkerGroup().run(workerCount, task, argument);
}

} // namespace readkv
