#include "Support.h"

#include "Control.h"

#include <fstream>
#include <sys/wait.h>

void checkStatus(readkv_status status) {
  if (status != READKV_OK)
    throw std::runtime_error(readkv_last_error());
}

readkv_device_options createDeviceOptions(int32_t threads) {
  readkv_device_options options;
  readkv_device_options_init(&options, sizeof options);
  options.threads = threads;
  return options;
}

DeviceHandle openDevice(const char *name, const readkv_device_options &options) {
  readkv_device *device = nullptr;
  checkStatus(readkv_device_open(name, &options, &device));
  return DeviceHandle(device);
}

readkv_status tryOpenDevice(const char *name, const readkv_device_options &options) {
  readkv_device *device = nullptr;
  const readkv_status status = readkv_device_open(name, &options, &device);
  readkv_device_close(device);
  return status;
}

readkv_plan_options createPlanOptions(uint32_t kernels) {
  readkv_plan_options options;
  readkv_plan_options_init(&options, sizeof options);
  options.q_heads = kQueryHeads;
  options.kv_heads = kKvHeads;
  options.key_dim = kDim;
  options.value_dim = kDim;
  options.kernels = kernels;
  return options;
}

PlanHandle createPlan(readkv_device *device, const readkv_plan_options &options) {
  readkv_plan *plan = nullptr;
  checkStatus(readkv_plan_create(device, &options, &plan));
  return PlanHandle(plan);
}

readkv_status tryCreatePlan(readkv_device *device, const readkv_plan_options &options) {
  readkv_plan *plan = nullptr;
  const readkv_status status = readkv_plan_create(device, &options, &plan);
  readkv_plan_destroy(plan);
  return status;
}

Json getInstallationInfo() {
  const char *text = nullptr;
  checkStatus(readkv_info(&text));
  return Json::parse(text);
}

ScopedEnvironmentVariable::ScopedEnvironmentVariable(const char *name, const char *value)
    : name(name) {
  if (const char *old = std::getenv(name))
    previous = old;
  value ? setenv(name, value, 1) : unsetenv(name);
}

ScopedEnvironmentVariable::~ScopedEnvironmentVariable() {
  previous ? setenv(name, previous->c_str(), 1) : unsetenv(name);
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = fs::temp_directory_path() / "readkv-test-XXXXXX";
  EXPECT_NE(mkdtemp(name.data()), nullptr) << name;
  path = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

std::string readText(const fs::path &path) {
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

void writeText(const fs::path &path, const std::string &text) { std::ofstream(path) << text; }

ChildProcess::ChildProcess(const std::function<void()> &body) {
  std::fflush(nullptr);
  pid = fork();
  if (pid != 0)
    return;
  alarm(300); // A child that hangs fails.
  EXPECT_NO_THROW(body());
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

bool ChildProcess::waitForSuccess() const {
  int status = -1;
  return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

// The tests run out of memory on purpose, and start threads after a fork.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" const char *__asan_default_options() { return "allocator_may_return_null=1"; }
extern "C" const char *__tsan_default_options() {
  return "allocator_may_return_null=1:die_after_fork=0";
}
// NOLINTEND(bugprone-reserved-identifier)

int main(int argc, char **argv) {
  testing::InitGoogleMock(&argc, argv);
  const TemporaryDirectory cache;
  const ScopedEnvironmentVariable cacheDirectory("READKV_CACHE_DIR", cache.path.c_str());
  const ScopedEnvironmentVariable driver("READKV_CUDA_DRIVER", READKV_SIMULATOR_PATH);
  const ScopedEnvironmentVariable noKernelDirectory("READKV_KERNEL_DIR", nullptr);
  const ScopedEnvironmentVariable noDumps("READKV_DUMP_DIR", nullptr);
  readkv_ptxsim_check_global_races(1);
  return RUN_ALL_TESTS();
}
