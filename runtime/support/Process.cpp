#include "support/Process.h"

#include <atomic>
#include <cstdlib>
#include <pthread.h>
#include <unistd.h>

namespace readkv {
namespace {

unsigned forkDepth = 0;
std::mutex mutex;

/// Held during a fork, so that new ForkBlockers cannot starve it.
std::mutex blockerMutex;
std::atomic<int> blockingThreadCount = 0;
thread_local int blockerDepth = 0;

void prepareFork() {
  constexpr useconds_t kPollMicroseconds = 100;
  blockerMutex.lock();
  while (blockingThreadCount > (blockerDepth > 0 ? 1 : 0))
    usleep(kPollMicroseconds);
  mutex.lock();
}

void finishFork() {
  mutex.unlock();
  blockerMutex.unlock();
}

[[gnu::constructor]] void registerForkHandlers() {
  pthread_atfork(prepareFork, finishFork, [] {
    ++forkDepth;
    finishFork();
  });
}

} // namespace

std::optional<std::string> getEnvironmentVariable(const char *name) {
  const char *value = std::getenv(name);
  if (!value || !*value)
    return std::nullopt;
  return value;
}

unsigned getForkDepth() { return forkDepth; }

std::mutex &getForkSafeMutex() { return mutex; }

ForkBlocker::ForkBlocker() {
  if (blockerDepth++ == 0) {
    const std::lock_guard lock(blockerMutex);
    ++blockingThreadCount;
  }
}

ForkBlocker::~ForkBlocker() {
  if (--blockerDepth == 0)
    --blockingThreadCount;
}

} // namespace readkv
