#pragma GCC visibility push(default)
#include "Control.h"
#pragma GCC visibility pop

#include "driver/Driver.h"

using namespace ptxsim;

namespace {

template <class Body>
auto callWithLock(Body body) noexcept {
  Driver &driver = Driver::get();
  const std::lock_guard lock(driver.mutex);
  return body(driver);
}

} // namespace

void readkv_ptxsim_reset_stats() {
  callWithLock([](Driver &driver) { driver.statistics = {}; });
}

const char *readkv_ptxsim_stats() {
  return callWithLock([](Driver &driver) {
    static std::string text;
    text = driver.statistics.toJson();
    return text.c_str();
  });
}

void readkv_ptxsim_set_seed(uint64_t seed) {
  callWithLock([&](Driver &driver) { driver.seed = seed; });
}

void readkv_ptxsim_watch(uint64_t address, uint64_t bytes) {
  callWithLock([&](Driver &driver) { driver.watchedRange = {address, bytes}; });
}

int readkv_ptxsim_set_chip(const char *name) {
  const Chip *chip = name ? Chip::find(name) : nullptr;
  if (chip)
    callWithLock([&](Driver &driver) { driver.chip = chip; });
  return static_cast<int>(chip ? Status::Success : Status::InvalidValue);
}

void readkv_ptxsim_set_driver_version(int version) {
  callWithLock([&](Driver &driver) { driver.version = version; });
}

int readkv_ptxsim_set_device_count(int count) {
  const bool isValid = count >= 1 && count <= Driver::kMaxDevices;
  if (isValid)
    callWithLock([&](Driver &driver) { driver.deviceCount = count; });
  return static_cast<int>(isValid ? Status::Success : Status::InvalidValue);
}

void readkv_ptxsim_set_stub(int stub) {
  callWithLock([&](Driver &driver) { driver.isStub = stub != 0; });
}

void readkv_ptxsim_check_global_races(int check) {
  callWithLock([&](Driver &driver) { driver.checksGlobalRaces = check != 0; });
}

void readkv_ptxsim_set_instruction_limit(uint64_t limit) {
  callWithLock([&](Driver &driver) { driver.instructionLimit = limit; });
}

void readkv_ptxsim_fail_next(const char *function, int error) {
  if (function)
    callWithLock([&](Driver &driver) { driver.injectedErrors[function] = error; });
}
