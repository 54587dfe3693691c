// Initialization, devices and contexts. A device has only its primary context, and can access the
// other device's memory.
#include "driver/Driver.h"

#include <algorithm>
#include <unistd.h>

using namespace ptxsim;

namespace {

int runDeviceCall(const char *name, int device, const std::function<void(Driver &)> &body) {
  return runDriverCall(name, Precondition::Initialized, [&](Driver &driver) {
    require(device >= 0 && device < driver.deviceCount, Status::InvalidDevice);
    body(driver);
  });
}

void pushContext(Driver &driver, void *handle) {
  const auto context = std::ranges::find(driver.contexts, handle,
                                         [](Context &candidate) -> void * { return &candidate; });
  require(context != driver.contexts.end(), Status::InvalidContext);
  ContextStack &stack = Driver::getContextStack();
  require(stack.depth < stack.entries.size(), Status::OutOfMemory);
  stack.entries[stack.depth++] = &*context;
}

} // namespace

PTXSIM_EXPORT int cuInit(unsigned flags) {
  return runDriverCall(__func__, Precondition::None, [&](Driver &driver) {
    require(flags == 0);
    if (!driver.chip)
      throw Error(Status::NoDevice, "READKV_PTXSIM_CHIP is not a supported chip name");
    require(driver.initializingPid.value_or(getpid()) == getpid(), Status::NotInitialized);
    driver.initializingPid = getpid();
  });
}

PTXSIM_EXPORT int cuDriverGetVersion(int *version) {
  return runDriverCall(__func__, Precondition::None,
                       [&](Driver &driver) { requireOutput(version) = driver.version; });
}

PTXSIM_EXPORT int cuDeviceGetCount(int *count) {
  return runDriverCall(__func__, Precondition::Initialized,
                       [&](Driver &driver) { requireOutput(count) = driver.deviceCount; });
}

PTXSIM_EXPORT int cuDeviceGet(int *device, int ordinal) {
  return runDeviceCall(__func__, ordinal, [&](Driver &) { requireOutput(device) = ordinal; });
}

PTXSIM_EXPORT int cuDeviceGetName(char *name, int capacity, int device) {
  return runDeviceCall(__func__, device, [&](Driver &driver) {
    require(name && capacity > 0);
    copyString("ReadKV PTX simulator (" + std::string(driver.chip->name) + ")", name, capacity);
  });
}

PTXSIM_EXPORT int cuDeviceGetAttribute(int *value, int attribute, int device) {
  return runDeviceCall(__func__, device, [&](Driver &driver) {
    const std::optional<int> result = driver.chip->getAttribute(attribute);
    if (!result)
      throw Error(Status::InvalidValue,
                  "unsupported device attribute " + std::to_string(attribute));
    requireOutput(value) = *result;
  });
}

PTXSIM_EXPORT int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  return runDeviceCall(__func__, device,
                       [&](Driver &) { requireOutput(bytes) = GlobalMemory::kCapacity; });
}

PTXSIM_EXPORT int cuDevicePrimaryCtxRetain(void **context, int device) {
  return runDeviceCall(__func__, device, [&](Driver &driver) {
    requireOutput(context) = &driver.contexts[device];
    ++driver.contexts[device].referenceCount;
  });
}

PTXSIM_EXPORT int cuDevicePrimaryCtxRelease_v2(int device) {
  return runDeviceCall(__func__, device, [&](Driver &driver) {
    Context &context = driver.contexts[device];
    require(context.referenceCount > 0, Status::InvalidContext);
    if (--context.referenceCount == 0)
      context.resources = {};
  });
}

PTXSIM_EXPORT int cuCtxPushCurrent_v2(void *context) {
  return runDriverCall(__func__, Precondition::Initialized,
                       [&](Driver &driver) { pushContext(driver, context); });
}

PTXSIM_EXPORT int cuCtxPopCurrent_v2(void **context) {
  return runDriverCall(__func__, Precondition::Initialized, [&](Driver &) {
    ContextStack &stack = Driver::getContextStack();
    require(stack.depth > 0, Status::InvalidContext);
    if (context)
      *context = stack.top();
    --stack.depth;
  });
}

PTXSIM_EXPORT int cuCtxGetCurrent(void **context) {
  return runDriverCall(__func__, Precondition::Initialized,
                       [&](Driver &) { requireOutput(context) = Driver::getContextStack().top(); });
}

/// Replaces the top of the stack, or with null pops it.
PTXSIM_EXPORT int cuCtxSetCurrent(void *context) {
  return runDriverCall(__func__, Precondition::Initialized, [&](Driver &driver) {
    size_t &depth = Driver::getContextStack().depth;
    depth -= depth > 0;
    if (context)
      pushContext(driver, context);
  });
}

PTXSIM_EXPORT int cuCtxGetDevice(int *device) {
  return runDriverCall(__func__, Precondition::Context, [&](Driver &driver) {
    requireOutput(device) =
        static_cast<int>(Driver::getContextStack().top() - driver.contexts.data());
  });
}

PTXSIM_EXPORT int cuCtxSynchronize() {
  return runResourceCall(__func__, &Resources::requireNoCapture);
}
