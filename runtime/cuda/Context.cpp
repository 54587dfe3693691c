#include "cuda/Context.h"

#include "support/Process.h"

#include <algorithm>

namespace readkv::cuda {
namespace {

constexpr int kTargetsNewestFirst[] = {120, 100, 90, 89, 86, 80};

std::string formatTargetName(int capability) { return fmt::format("sm_{}", capability); }

} // namespace

int getComputeCapability(const Driver &driver, Gpu gpu) {
  int major = 0;
  int minor = 0;
  driver.getGpuAttribute(&major, GpuAttribute::CapabilityMajor, gpu);
  driver.getGpuAttribute(&minor, GpuAttribute::CapabilityMinor, gpu);
  return 10 * major + minor;
}

std::optional<std::string> selectTarget(int capability) {
  for (const int target : kTargetsNewestFirst)
    if (target <= capability)
      return formatTargetName(target);
  return std::nullopt;
}

bool isTargetCompatible(std::string_view target, int capability) {
  return std::ranges::any_of(kTargetsNewestFirst, [&](int known) {
    return known <= capability && formatTargetName(known) == target;
  });
}

Context::Context(std::optional<Gpu> ordinal) : forkDepth(getForkDepth()) {
  ContextHandle current = nullptr;
  Gpu currentGpu = 0;
  driver.getCurrentContext(&current);
  if (current)
    driver.getCurrentGpu(&currentGpu);
  gpu = ordinal.value_or(currentGpu);

  driver.getGpuCount(&gpuCount);
  if (gpu >= gpuCount)
    fail(READKV_UNAVAILABLE, "there is no cuda:{}: the number of visible GPUs is {}", gpu,
         gpuCount);
  capability = getComputeCapability(driver, gpu);
  if (!selectTarget(capability))
    fail(READKV_UNAVAILABLE, "cuda:{} has compute capability {}.{}, but ReadKV needs 8.0 or later",
         gpu, capability / 10, capability % 10);

  retained = !current || gpu != currentGpu;
  if (retained)
    driver.retainPrimaryContext(&handle, gpu);
  else
    handle = current;
}

Context::~Context() {
  if (retained && forkDepth == getForkDepth())
    driver.releasePrimaryContext.unchecked(gpu);
}

void Context::checkAddressDevice(std::string_view name, uint64_t address) const {
  if (gpuCount == 1 || address == 0)
    return;
  constexpr unsigned kDeviceMemory = 2;
  unsigned type = 0;
  unsigned managed = 0;
  Gpu owner = gpu;
  PointerAttribute attributes[] = {PointerAttribute::MemoryType, PointerAttribute::IsManaged,
                                   PointerAttribute::GpuOrdinal};
  void *values[] = {&type, &managed, &owner};
  driver.getPointerAttributes(std::size(attributes), attributes, values, address);
  require(type != kDeviceMemory || managed || owner == gpu,
          "{} must be on the plan's device, cuda:{}, but is on cuda:{}", name, gpu, owner);
}

Context::Scope::Scope(const Context &context) : driver(context.driver) {
  if (context.forkDepth != getForkDepth())
    fail(READKV_UNAVAILABLE, "{}", kForkAdvice);
  driver.pushContext(context.handle);
}

Context::Scope::~Scope() {
  ContextHandle popped = nullptr;
  driver.popContext.unchecked(&popped);
}

} // namespace readkv::cuda
