#include "host/HostDevice.h"

#include "host/HostJob.h"
#include "host/ThreadPool.h"
#include "support/Error.h"
#include "support/Process.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <sched.h>
#include <sys/mman.h>

namespace readkv {
namespace {

constexpr int32_t kMaxThreads = CPU_SETSIZE;
constexpr size_t kAlignment = 256;
constexpr size_t kHugePageBytes = size_t{2} << 20;

/// A copy of some machine code that is never writable and executable at once.
class ExecutableImage {
public:
  explicit ExecutableImage(const std::string &code)
      : bytes(code.size()),
        memory(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (memory == MAP_FAILED)
      throw std::bad_alloc();
    code.copy(static_cast<char *>(memory), bytes);
    // On AArch64, the instruction cache is not coherent with data writes.
    __builtin___clear_cache(static_cast<char *>(memory), static_cast<char *>(memory) + bytes);
    if (mprotect(memory, bytes, PROT_READ | PROT_EXEC) != 0) {
      const std::string reason = std::generic_category().message(errno);
      munmap(memory, bytes);
      fail(READKV_UNAVAILABLE, "this process may not run generated code (mprotect: {})", reason);
    }
  }
  ExecutableImage(const ExecutableImage &) = delete;
  ~ExecutableImage() { munmap(memory, bytes); }

  void *getAddress(size_t offset) const { return static_cast<std::byte *>(memory) + offset; }

private:
  size_t bytes;
  void *memory;
};

/// Runs jobs on the caller's parallel loop if there is one, and otherwise on a thread pool.
class Executor {
public:
  explicit Executor(const readkv_device_options &options)
      : threads(options.threads != 0 ? options.threads : getDefaultThreadCount()), options(options),
        threadPool(options.parallel_for ? 1 : threads) {}

  void run(HostJob &job) {
    if (job.getWorkerCount() == 1)
      HostJob::runWorker(&job, 0);
    else if (options.parallel_for)
      options.parallel_for(options.parallel_for_user, job.getWorkerCount(), HostJob::runWorker,
                           &job);
    else
      threadPool.run(job.getWorkerCount(), HostJob::runWorker, &job);
  }

  const int32_t threads;

private:
  readkv_device_options options;
  ThreadPool threadPool;
};

class HostProgram final : public Program {
public:
  HostProgram(const LaunchData &launch, const std::string &code, Executor &executor)
      : image(code), scratchBytes(launch.scratchBytes), executor(executor) {
    for (const Phase &phase : launch.phases)
      phases.push_back(
          {reinterpret_cast<decltype(HostPhase::function)>(image.getAddress(phase.offset)),
           phase.perSplit});
  }

  void run(const Launch &launch) const override {
    HostJob job(phases, scratchBytes, launch, executor.threads);
    executor.run(job);
  }

private:
  ExecutableImage image;
  std::vector<HostPhase> phases;
  size_t scratchBytes;
  Executor &executor;
};

void checkCompatibility(const LaunchData &launch) {
  if (launch.target != "host")
    fail(READKV_UNAVAILABLE, "{} was compiled for {}, and cannot run on the CPU", launch.name,
         launch.target);
  std::vector<std::string> missing = launch.features;
  std::erase_if(missing, [](const std::string &feature) {
    return std::ranges::count(Cpu::getHost().features, feature) != 0;
  });
  if (!missing.empty())
    fail(READKV_UNAVAILABLE,
         "{} was compiled for {} and needs {}, which this CPU lacks. Compile it with READKV_CPU "
         "unset or naming an older CPU.",
         launch.name, launch.cpu, fmt::join(missing, ", "));
}

class HostDevice final : public Device {
public:
  explicit HostDevice(const readkv_device_options &options) : executor(options) {}

  std::string getName() const override { return "cpu"; }
  std::string getTarget() const override { return "host"; }
  std::string getIdentity() const override {
    return getEnvironmentVariable("READKV_CPU").value_or(Cpu::getHost().identity);
  }
  const void *getAddressSpace() const override { return nullptr; }

  std::unique_ptr<Program> load(const LaunchData &launch, const std::string &code) override {
    checkCompatibility(launch);
    return std::make_unique<HostProgram>(launch, code, executor);
  }
  int32_t getScratchThreadCount() const override { return executor.threads; }
  int32_t getMaxConcurrentGroups() const override {
    return HostJob::getMaxWorkspaceCount(executor.threads);
  }

  WorkspacePool &getWorkspacePool() override { return workspacePool; }

  void *allocate(size_t bytes) override {
    // Kernels read a few lines from each of many small pages, which would thrash the TLB.
    const bool huge = bytes >= kHugePageBytes;
    void *memory = nullptr;
    if (posix_memalign(&memory, huge ? kHugePageBytes : kAlignment, bytes) != 0)
      fail(READKV_OUT_OF_MEMORY, "cannot allocate {} bytes of host memory", bytes);
    if (huge)
      madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
  }
  void free(void *memory) override { std::free(memory); }
  void copy(void *destination, const void *source, size_t bytes, readkv_copy_direction,
            void *) override {
    std::memcpy(destination, source, bytes);
  }
  void zero(void *memory, size_t bytes, void *) override { std::memset(memory, 0, bytes); }
  void synchronize(void *) override {}

private:
  Executor executor;
  WorkspacePool workspacePool{*this};
};

} // namespace

std::shared_ptr<Device> openHostDevice(const readkv_device_options &options) {
  requireRange("threads", options.threads, 0, kMaxThreads);
  return std::make_shared<HostDevice>(options);
}

int32_t getDefaultThreadCount() {
  if (const auto text = getEnvironmentVariable("READKV_NUM_THREADS")) {
    int32_t threads = 0;
    const char *end = text->data() + text->size();
    const bool isNumber = std::from_chars(text->data(), end, threads).ptr == end;
    require(isNumber && threads >= 1 && threads <= kMaxThreads,
            "READKV_NUM_THREADS must be a number from 1 to {}, but is \"{}\"", kMaxThreads, *text);
    return threads;
  }
  // The call fails only on a machine with more CPUs than the set holds.
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMaxThreads;
}

} // namespace readkv
