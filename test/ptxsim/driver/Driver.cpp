#include "driver/Driver.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

namespace ptxsim {
namespace {

const char *getEnvironmentVariable(const char *name, const char *fallback) {
  const char *value = std::getenv(name);
  return value && *value ? value : fallback;
}

uint64_t getEnvironmentNumber(const char *name, const char *fallback) {
  return std::strtoull(getEnvironmentVariable(name, fallback), nullptr, 10);
}

void printError(const char *message) {
  if (*message)
    std::fprintf(stderr, "readkv-ptxsim: %s\n", message);
}

__attribute__((destructor)) void writeStatistics() {
  const char *path = getEnvironmentVariable("READKV_PTXSIM_STATS", nullptr);
  const Driver &driver = Driver::get();
  if (!path || driver.initializingPid.value_or(getpid()) != getpid())
    return;
  std::FILE *file = std::fopen(path, "w");
  if (!file)
    return printError("READKV_PTXSIM_STATS: cannot open the file for writing");
  std::fprintf(file, "%s\n", driver.statistics.toJson().c_str());
  std::fclose(file);
}

void checkState(const Driver &driver, Precondition precondition) {
  require(!driver.isStub, Status::StubLibrary);
  if (precondition != Precondition::None)
    require(driver.initializingPid == getpid(), Status::NotInitialized);
  if (precondition == Precondition::Context) {
    const Context *current = Driver::getContextStack().top();
    require(current != nullptr, Status::InvalidContext);
    require(current->referenceCount > 0, Status::ContextIsDestroyed);
  }
}

} // namespace

Driver::Driver()
    : chip(Chip::find(getEnvironmentVariable("READKV_PTXSIM_CHIP", "sm_90"))),
      version(static_cast<int>(getEnvironmentNumber("READKV_PTXSIM_DRIVER_VERSION", "13000"))),
      seed(getEnvironmentNumber("READKV_PTXSIM_SEED", "0")),
      instructionLimit(getEnvironmentNumber("READKV_PTXSIM_INSTRUCTION_LIMIT", "500000000")),
      deviceCount(static_cast<int>(std::clamp<uint64_t>(
          getEnvironmentNumber("READKV_PTXSIM_DEVICES", "1"), 1, kMaxDevices))),
      isStub(getEnvironmentNumber("READKV_PTXSIM_STUB", "0") != 0),
      checksGlobalRaces(getEnvironmentNumber("READKV_PTXSIM_GLOBAL_RACES", "0") != 0) {}

Driver &Driver::get() {
  static Driver &driver = *new Driver;
  return driver;
}

ContextStack &Driver::getContextStack() {
  thread_local ContextStack stack{};
  return stack;
}

Capture *Resources::findCapture(void *stream) {
  if (isDefaultStream(stream))
    return nullptr;
  std::optional<Capture> &capture = streams[stream].capture;
  return capture ? &*capture : nullptr;
}

void Resources::submit(void *stream, const StreamOperation &operation) {
  if (Capture *capture = findCapture(stream)) {
    require(!capture->invalidated, Status::CaptureInvalidated);
    return capture->graph.push_back(operation);
  }
  const bool isLegacy = reinterpret_cast<uintptr_t>(stream) <= 1;
  for (auto &[handle, other] : streams) {
    if (isLegacy && other.blocking && other.capture) {
      other.capture->invalidated = true;
      throw Error(Status::CaptureImplicit);
    }
  }
  operation();
}

void Resources::requireNoCapture() {
  bool capturing = false;
  for (auto &[handle, stream] : streams)
    if (stream.capture)
      capturing = stream.capture->invalidated = true;
  require(!capturing, Status::CaptureUnsupported);
}

int runDriverCall(const char *name, Precondition precondition,
                  const std::function<void(Driver &)> &body) noexcept {
  try {
    Driver &driver = Driver::get();
    const std::lock_guard lock(driver.mutex);
    ++driver.statistics.driverCalls[name];
    if (const auto injected = driver.injectedErrors.extract(name))
      return injected.mapped();
    checkState(driver, precondition);
    body(driver);
    return static_cast<int>(Status::Success);
  } catch (const Error &error) {
    printError(error.what());
    return static_cast<int>(error.status);
  } catch (const std::bad_alloc &) {
    return static_cast<int>(Status::OutOfMemory);
  } catch (const std::exception &error) {
    printError(error.what());
    return static_cast<int>(Status::Unknown);
  }
}

void copyString(std::string_view text, char *buffer, size_t capacity) {
  if (buffer && capacity > 0)
    buffer[text.copy(buffer, capacity - 1)] = '\0';
}

} // namespace ptxsim
