// Module loading and kernel launches. The simulator does not replace ptxas: it accepts some PTX
// that is invalid for the target, and does not model register limits.
#include "driver/Driver.h"
#include "machine/Block.h"

#include <cstring>

using namespace ptxsim;

namespace {

// CUjit_option
constexpr int kInfoLog = 3;
constexpr int kErrorLog = 5;

// CUfunction_attribute
constexpr int kMaxDynamicSharedBytes = 8;
constexpr int kSharedCarveout = 9;

void *loadModule(Driver &driver, const void *image) {
  Driver::getResources().requireNoCapture();
  require(image != nullptr);
  const syntax::Module source = syntax::parse(static_cast<const char *>(image));
  if (source.version > getMaxPtxVersion(driver.version))
    throw Error(Status::UnsupportedPtxVersion,
                ".version is too new for driver " + std::to_string(driver.version));
  const int chip = driver.chip->capability;
  if (source.exactTarget ? source.target != chip : source.target > chip)
    throw Error(Status::InvalidPtx, ".target does not run on " + std::string(driver.chip->name));

  void *handle = Driver::getResources().modules.add(source, driver.memory);
  LoadedModule &loaded = Driver::getResources().modules[handle];
  for (const Kernel &kernel : loaded.module.getKernels())
    loaded.functions[kernel.name] = Driver::getResources().functions.add(
        Function{&kernel, kDefaultSharedBytes - kernel.sharedLayout.bytes()});
  return handle;
}

struct JitOptions {
  unsigned count;
  const int *names;
  void **values;

  void **find(int name) const {
    for (unsigned i = 0; i < count; ++i)
      if (names[i] == name)
        return &values[i];
    return nullptr;
  }

  /// Option `log + 1` is the buffer's capacity on input, and the length written on output.
  void writeLog(int log, std::string_view text) const {
    void **buffer = find(log);
    void **size = find(log + 1);
    if (!buffer || !size)
      return;
    const size_t capacity = static_cast<unsigned>(reinterpret_cast<uintptr_t>(*size));
    copyString(text, static_cast<char *>(*buffer), capacity);
    *size = reinterpret_cast<void *>(std::min(text.size(), capacity));
  }
};

bool isWithinLimits(const Dim3 &extent, const Dim3 &limit) {
  for (int axis = 0; axis < 3; ++axis)
    if (extent[axis] == 0 || extent[axis] > limit[axis])
      return false;
  return true;
}

void checkLaunch(const Function &function, const Dim3 &grid, const Dim3 &block,
                 uint32_t dynamicSharedBytes) {
  const Kernel &kernel = *function.kernel;
  const auto check = [&](bool condition, const char *reason) {
    if (!condition)
      throw Error(Status::InvalidValue, "launch of " + kernel.name + ": " + reason);
  };
  check(isWithinLimits(grid, kMaxGrid), "the grid is empty or too large");
  check(isWithinLimits(block, kMaxBlockShape) && getVolume(block) <= kMaxThreadsPerBlock,
        "the block is empty or too large");
  check(getVolume(block) <= getVolume(kernel.maxThreads.value_or(block)),
        "the block exceeds .maxntid");
  check(block == kernel.requiredThreads.value_or(block), "the block differs from .reqntid");
  check(dynamicSharedBytes <= function.maxDynamicSharedBytes,
        "more dynamic shared memory than the function has opted in to");
}

std::vector<std::byte> packParameters(const Kernel &kernel, void *const *values) {
  std::vector<std::byte> packed(kernel.parameterLayout.bytes());
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    require(values && values[i]);
    std::memcpy(packed.data() + kernel.parameters[i].offset, values[i], kernel.parameters[i].bytes);
  }
  return packed;
}

} // namespace

PTXSIM_EXPORT int cuModuleLoadData(void **module, const void *image) {
  return runDriverCall(__func__, Precondition::Context, [&](Driver &driver) {
    void *&result = requireOutput(module);
    result = loadModule(driver, image);
  });
}

PTXSIM_EXPORT int cuModuleLoadDataEx(void **module, const void *image, unsigned optionCount,
                                     int *optionNames, void **optionValues) {
  return runDriverCall(__func__, Precondition::Context, [&](Driver &driver) {
    require(module && (optionCount == 0 || (optionNames && optionValues)));
    const JitOptions options{optionCount, optionNames, optionValues};
    options.writeLog(kInfoLog, "");
    try {
      *module = loadModule(driver, image);
    } catch (const Error &error) {
      options.writeLog(kErrorLog, error.what());
      throw;
    }
    options.writeLog(kErrorLog, "");
  });
}

PTXSIM_EXPORT int cuModuleUnload(void *module) {
  return runDriverCall(__func__, Precondition::Context, [&](Driver &) {
    for (const auto &[name, function] : Driver::getResources().modules[module].functions)
      Driver::getResources().functions.remove(function);
    Driver::getResources().modules.remove(module);
  });
}

PTXSIM_EXPORT int cuModuleGetFunction(void **function, void *module, const char *name) {
  return runDriverCall(__func__, Precondition::Context, [&](Driver &) {
    require(name != nullptr);
    const auto &functions = Driver::getResources().modules[module].functions;
    require(functions.contains(name), Status::NotFound);
    requireOutput(function) = functions.at(name);
  });
}

PTXSIM_EXPORT int cuFuncSetAttribute(void *handle, int attribute, int value) {
  return runDriverCall(__func__, Precondition::Context, [&](Driver &driver) {
    Function &function = Driver::getResources().functions[handle];
    if (attribute == kSharedCarveout)
      return require(value >= -1 && value <= 100);
    require(attribute == kMaxDynamicSharedBytes && value >= 0);
    require(function.kernel->sharedLayout.bytes() + value <= driver.chip->sharedBytesPerBlock);
    function.maxDynamicSharedBytes = value;
  });
}

namespace {

struct LaunchAttribute {
  static constexpr int kOverlap = 6;
  int id;
  alignas(8) int value;
  char padding[60];
};

struct LaunchConfig {
  unsigned grid[3], block[3], dynamicSharedBytes;
  void *stream;
  const LaunchAttribute *attributes;
  unsigned attributeCount;
};

int launchKernel(const char *name, const LaunchConfig &config, void *handle, void **parameters,
                 void **extra) {
  return runDriverCall(name, Precondition::Context, [&](Driver &driver) {
    const Function &function = Driver::getResources().functions[handle];
    if (extra)
      throw Error(Status::InvalidValue, "the extra argument of a launch is not supported");
    bool overlaps = false;
    for (const LaunchAttribute &attribute : std::span(config.attributes, config.attributeCount)) {
      if (attribute.id != LaunchAttribute::kOverlap)
        throw Error(Status::InvalidValue,
                    "unsupported launch attribute " + std::to_string(attribute.id));
      overlaps = attribute.value != 0;
    }
    const Dim3 grid{config.grid[0], config.grid[1], config.grid[2]};
    const Dim3 block{config.block[0], config.block[1], config.block[2]};
    checkLaunch(function, grid, block, config.dynamicSharedBytes);

    const std::vector<std::byte> packed = packParameters(*function.kernel, parameters);
    Resources &resources = Driver::getResources();
    resources.submit(config.stream, [=, &driver, &resources] {
      // A graph may outlive the module.
      const Kernel &kernel = *resources.functions[handle].kernel;
      const Launch launch{kernel,
                          grid,
                          block,
                          config.dynamicSharedBytes,
                          packed,
                          driver.memory,
                          driver.statistics.kernels[kernel.name],
                          driver.watchedRange,
                          driver.seed++,
                          driver.instructionLimit,
                          driver.checksGlobalRaces};
      ++launch.counters.launches;
      launch.counters.overlappedLaunches += overlaps;
      launch.counters.blocks += uint64_t{config.grid[0]} * config.grid[1] * config.grid[2];
      runGrid(launch);
    });
  });
}

} // namespace

PTXSIM_EXPORT int cuLaunchKernel(void *handle, unsigned gridX, unsigned gridY, unsigned gridZ,
                                 unsigned blockX, unsigned blockY, unsigned blockZ,
                                 unsigned dynamicSharedBytes, void *stream, void **parameters,
                                 void **extra) {
  const LaunchConfig config{
      {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, dynamicSharedBytes, stream, nullptr, 0};
  return launchKernel(__func__, config, handle, parameters, extra);
}

PTXSIM_EXPORT int cuLaunchKernelEx(const void *config, void *handle, void **parameters,
                                   void **extra) {
  return launchKernel(__func__, *static_cast<const LaunchConfig *>(config), handle, parameters,
                      extra);
}
