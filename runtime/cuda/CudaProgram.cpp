#include "cuda/CudaProgram.h"

#include <algorithm>
#include <array>
#include <utility>

namespace readkv::cuda {
namespace {

/// A function that needs more than this must opt in.
constexpr uint32_t kDefaultSharedBytes = 48 << 10;
constexpr int32_t kMaxBlocks = INT32_MAX;
/// The first driver version that preserves overlapping launches in a captured graph.
constexpr int kMinOverlapCaptureVersion = 12030;
constexpr uint32_t kIndexThreads = 1024;
constexpr uint32_t kIndexSharedBytes = 128;

class LoadedModule {
public:
  LoadedModule(const Context &context, const LaunchData &launch, const std::string &ptx)
      : context(context) {
    std::array<char, 4096> log{};
    JitOption options[] = {JitOption::ErrorLog, JitOption::ErrorLogBytes};
    void *values[] = {log.data(), reinterpret_cast<void *>(log.size() - 1)};
    const Context::Scope driver(context);
    if (const Result result =
            driver->loadModule.unchecked(&handle, ptx.c_str(), std::size(options), options, values))
      driver->failWith(result, fmt::format("loading {} for {}", launch.name, launch.target),
                       log.data());
  }
  LoadedModule(const LoadedModule &) = delete;

  ~LoadedModule() try {
    Context::Scope(context)->unloadModule(handle);
  } catch (const std::exception &) {
    return; // After a fork or during exit, the driver has already released the module.
  }

  Module handle = nullptr;

private:
  const Context &context;
};

/// The kernelParams of cuLaunchKernel: the address of each argument word, and of the six words that
/// select a chunk.
class ChunkArguments {
public:
  explicit ChunkArguments(const Launch &launch)
      : workspace(launch.getItemWorkspace()), splits(launch.grid.splits) {
    auto *next = std::ranges::transform(launch.words, addresses.begin(), [](const uint64_t &word) {
                   return const_cast<uint64_t *>(&word);
                 }).out;
    std::ranges::copy(std::initializer_list<void *>{static_cast<void *>(&workspace), &first,
                                                    &splits, static_cast<void *>(&index),
                                                    &workItems, &packedSplits},
                      next);
  }
  ChunkArguments(const ChunkArguments &) = delete;

  void *workspace;
  int64_t first = 0;
  int64_t splits;
  void *index = nullptr;
  int64_t workItems = 0;
  int64_t packedSplits = 0;
  std::array<void *, kMaxWords + 6> addresses;
};

class CudaProgram final : public Program {
public:
  CudaProgram(const Context &context, const LaunchData &data, const std::string &ptx)
      : context(context), data(data), module(context, data, ptx) {
    const Context::Scope driver(context);
    for (const Phase &phase : data.phases) {
      Function &function = functions.emplace_back();
      driver->getFunction(&function, module.handle, phase.symbol.c_str());
      if (phase.sharedBytes > kDefaultSharedBytes)
        driver->setFunctionAttribute(function, FunctionAttribute::MaxDynamicSharedBytes,
                                     phase.sharedBytes);
    }
    if (!data.indexSymbol.empty())
      driver->getFunction(&indexFunction, module.handle, data.indexSymbol.c_str());
    driver->getGpuAttribute(&multiprocessorCount, GpuAttribute::MultiprocessorCount, context.gpu);
    int version = 0;
    driver->getVersion(&version);
    if (data.allowsOverlap && version >= kMinOverlapCaptureVersion)
      launchOverlapped.emplace(&context.driver, "cuLaunchKernelEx");
  }

  // The stream orders the chunks, so each can reuse the workspace of the previous one.
  void run(const Launch &launch) const override {
    const Context::Scope current(context);
    for (const Parameter &parameter : data.parameters)
      if (parameter.isArray)
        context.checkAddressDevice(parameter.name, launch.words[parameter.word]);
    context.checkAddressDevice("the workspace", reinterpret_cast<uintptr_t>(launch.workspace));
    if (data.persistent)
      runPersistent(launch);
    else if (launch.chunks.packedSplits > 0)
      runPacked(launch);
    else
      runDense(launch);
  }

private:
  void runPersistent(const Launch &launch) const {
    const int64_t residentBlocks =
        int64_t{multiprocessorCount} * std::max(data.residentThreads / data.threads, 1U);
    ChunkArguments chunk(launch);
    chunk.index = launch.workspace;
    chunk.splits = launch.chunks.ringSplits;
    for (; chunk.first < launch.grid.workItems; chunk.first += chunk.workItems) {
      chunk.workItems =
          std::min<int64_t>(launch.chunks.chunkSize, launch.grid.workItems - chunk.first);
      // One more block of the first launch builds the index.
      runPhases(chunk, chunk.workItems + 1, residentBlocks, launch.stream);
    }
  }

  void runDense(const Launch &launch) const {
    const Grid &grid = launch.grid;
    const int64_t chunkItems =
        int64_t{std::min(launch.chunks.chunkSize,
                         kMaxBlocks / data.phases.back().stages / grid.splits / grid.groupSize)} *
        grid.groupSize;
    for (ChunkArguments chunk(launch); chunk.first < grid.workItems; chunk.first += chunkItems) {
      const int64_t workItems = std::min(chunkItems, grid.workItems - chunk.first);
      runPhases(chunk, workItems, workItems * grid.splits, launch.stream);
    }
  }

  void runPacked(const Launch &launch) const {
    const int64_t total = launch.chunks.packedSplits;
    ChunkArguments chunk(launch);
    chunk.index = launch.workspace;
    chunk.workItems = launch.grid.workItems;
    chunk.packedSplits = total;
    context.driver.launch(indexFunction, 1, 1, 1, kIndexThreads, 1, 1, kIndexSharedBytes,
                          launch.stream, chunk.addresses.data(), nullptr);
    for (chunk.packedSplits = launch.chunks.chunkSize; chunk.first < total;
         chunk.first += chunk.packedSplits)
      runPhases(chunk, chunk.workItems,
                std::min(chunk.packedSplits + chunk.splits - 1, total - chunk.first),
                launch.stream);
  }

  void runPhases(ChunkArguments &chunk, int64_t itemBlocks, int64_t splitBlocks,
                 Stream stream) const {
    for (size_t i = 0; i < functions.size(); ++i) {
      const Phase &phase = data.phases[i];
      const unsigned blocks = (phase.perSplit ? splitBlocks : itemBlocks) * phase.stages;
      if (launchOverlapped) {
        const OverlapAttribute overlap;
        const LaunchConfig config{
            {blocks, 1, 1}, {data.threads, 1, 1}, phase.sharedBytes, stream, &overlap, 1};
        (*launchOverlapped)(&config, functions[i], chunk.addresses.data(), nullptr);
      } else {
        context.driver.launch(functions[i], blocks, 1, 1, data.threads, 1, 1, phase.sharedBytes,
                              stream, chunk.addresses.data(), nullptr);
      }
    }
  }

  const Context &context;
  const LaunchData &data;
  LoadedModule module;
  std::vector<Function> functions;
  Function indexFunction = nullptr;
  int multiprocessorCount = 0;
  std::optional<Driver::LaunchWithAttributes> launchOverlapped;
};

void checkCompatibility(const Context &context, const LaunchData &launch) {
  if (!isTargetCompatible(launch.target, context.capability))
    fail(READKV_UNAVAILABLE, "{} was compiled for {}, and cannot run on cuda:{}, which needs {}",
         launch.name, launch.target, context.gpu, *selectTarget(context.capability));
  int available = 0;
  Context::Scope(context)->getGpuAttribute(&available, GpuAttribute::MaxSharedBytes, context.gpu);
  for (const Phase &phase : launch.phases)
    if (std::cmp_greater(phase.sharedBytes, available))
      fail(READKV_UNAVAILABLE,
           "{} was compiled for {} and needs {} bytes of shared memory, but cuda:{} has {}",
           launch.name, launch.target, phase.sharedBytes, context.gpu, available);
}

} // namespace

std::unique_ptr<Program> loadProgram(const Context &context, const LaunchData &launch,
                                     const std::string &ptx) {
  checkCompatibility(context, launch);
  return std::make_unique<CudaProgram>(context, launch, ptx);
}

} // namespace readkv::cuda
