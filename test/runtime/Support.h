// Helpers of the runtime's tests: handles, matchers, environment variables and child processes.
#pragma once

#include "readkv/readkv.h"

#include <filesystem>
#include <functional>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <optional>

namespace fs = std::filesystem;
using Json = nlohmann::json;
using testing::HasSubstr;

template <auto Destroy>
struct HandleDeleter {
  void operator()(auto *handle) const { Destroy(handle); }
};
using DeviceHandle = std::unique_ptr<readkv_device, HandleDeleter<readkv_device_close>>;
using ProfileHandle = std::unique_ptr<readkv_profile, HandleDeleter<readkv_profile_destroy>>;
using PlanHandle = std::unique_ptr<readkv_plan, HandleDeleter<readkv_plan_destroy>>;
using KernelHandle = std::unique_ptr<readkv_kernel, HandleDeleter<readkv_kernel_destroy>>;

/// Throws the message of a failed call, which ends the test.
void checkStatus(readkv_status status);

MATCHER_P2(FailsWith, status, substring, "") {
  *result_listener << "with the message: " << readkv_last_error();
  return arg == status && testing::Value(std::string(readkv_last_error()), HasSubstr(substring));
}
inline auto isRejected(const std::string &substring) {
  return FailsWith(READKV_INVALID_ARGUMENT, substring);
}
inline auto isUnavailable(const std::string &substring) {
  return FailsWith(READKV_UNAVAILABLE, substring);
}

readkv_device_options createDeviceOptions(int32_t threads = 0);
DeviceHandle openDevice(const char *name,
                        const readkv_device_options &options = createDeviceOptions());
readkv_status tryOpenDevice(const char *name,
                            const readkv_device_options &options = createDeviceOptions());

constexpr int kQueryHeads = 4;
constexpr int kKvHeads = 2;
constexpr int kDim = 64;

/// The one geometry of these tests, so that they compile little.
readkv_plan_options createPlanOptions(uint32_t kernels = READKV_KERNEL_ALL & ~READKV_KERNEL_MERGE);
PlanHandle createPlan(readkv_device *device,
                      const readkv_plan_options &options = createPlanOptions());
readkv_status tryCreatePlan(readkv_device *device,
                            const readkv_plan_options &options = createPlanOptions());

Json getInstallationInfo();

/// Sets a variable, or with null unsets it, until the end of the scope.
class ScopedEnvironmentVariable {
public:
  ScopedEnvironmentVariable(const char *name, const char *value);
  ScopedEnvironmentVariable(const ScopedEnvironmentVariable &) = delete;
  ~ScopedEnvironmentVariable();

private:
  const char *name;
  std::optional<std::string> previous;
};

struct TemporaryDirectory {
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory &) = delete;
  ~TemporaryDirectory();

  fs::path path;
};

std::string readText(const fs::path &path);
void writeText(const fs::path &path, const std::string &text);

/// Runs `body` in a forked process. `waitForSuccess` returns whether its expectations held.
class ChildProcess {
public:
  explicit ChildProcess(const std::function<void()> &body);
  bool waitForSuccess() const;

private:
  pid_t pid;
};

/// A test that runs on the CPU and on the simulated GPU.
class DeviceParameterizedTest : public testing::TestWithParam<const char *> {
protected:
  DeviceHandle device = openDevice(GetParam());
};

#define INSTANTIATE_FOR_EACH_DEVICE(Suite)                                                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "cuda"),                                \
                           [](const auto &test) { return test.param; })
