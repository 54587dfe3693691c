// Kernels on the CPU: threads, forks, the floating-point mode and CPU features.
#include "Layer.h"
#include "host/Cpu.h"

#include <cfenv>
#include <thread>

namespace {

/// Six work items of three splits each, which most thread counts do not divide evenly.
std::vector<float> runLayer(readkv_device *device) {
  Layer layer(device, 3, 2100);
  layer.attendOptions.key_bits = 3;
  layer.attendOptions.value_bits = 2;
  return layer.run();
}

class Host : public testing::Test {
protected:
  std::vector<float> expected = runLayer(openDevice("cpu", createDeviceOptions(1)).get());
};

} // namespace

TEST_F(Host, ResultsAreIdenticalForAnyThreadCount) {
  for (const int32_t threads : {2, 3, 4, 5, 16})
    EXPECT_EQ(runLayer(openDevice("cpu", createDeviceOptions(threads)).get()), expected) << threads;
}

TEST_F(Host, UsesTheCallersParallelLoop) {
  int32_t maxTaskCount = 0;
  readkv_device_options options = createDeviceOptions(4);
  options.parallel_for_user = &maxTaskCount;
  options.parallel_for = [](void *user, int32_t count, void (*task)(void *, int32_t),
                            void *argument) {
    int32_t &maxCount = *static_cast<int32_t *>(user);
    maxCount = std::max(maxCount, count);
    while (count-- > 0)
      task(argument, count);
  };
  EXPECT_EQ(runLayer(openDevice("cpu", options).get()), expected);
  EXPECT_EQ(maxTaskCount, 4);
}

TEST(HostLoop, IsNotCalledToAppendOneToken) {
  int calls = 0;
  readkv_device_options options = createDeviceOptions(4);
  options.parallel_for_user = &calls;
  options.parallel_for = [](void *user, int32_t, void (*)(void *, int32_t), void *) {
    ++*static_cast<int *>(user);
  };
  const DeviceHandle cpu = openDevice("cpu", options);
  checkStatus(Layer(cpu.get(), 1, 1).append());
  EXPECT_EQ(calls, 0);
}

TEST_F(Host, SeveralThreadsCanPlanAndRunOnOneDevice) {
  const DeviceHandle cpu = openDevice("cpu", createDeviceOptions(2));
  std::vector<std::jthread> callers(3);
  for (std::jthread &caller : callers)
    caller = std::jthread([&] { EXPECT_EQ(runLayer(cpu.get()), expected); });
}

TEST_F(Host, WorksInForkedChild) {
  DeviceHandle used = openDevice("cpu", createDeviceOptions(3));
  DeviceHandle unused = openDevice("cpu", createDeviceOptions(3));
  EXPECT_EQ(runLayer(used.get()), expected);
  EXPECT_TRUE(ChildProcess([&] {
                EXPECT_EQ(runLayer(used.get()), expected);
                used.reset();
                unused.reset();
              }).waitForSuccess());
  EXPECT_EQ(runLayer(used.get()), expected);
}

TEST(HostFloatMode, IsIndependentOfCallerAndRestored) {
  const DeviceHandle cpu = openDevice("cpu", createDeviceOptions(1));
  Layer layer(cpu.get(), 1, 50);
  const std::vector<float> expected = layer.run();

  std::fesetround(FE_UPWARD);
  feenableexcept(FE_INVALID);
  const readkv::FloatMode callerMode = readkv::getFloatMode();
  const std::vector<float> result = layer.run();
  const readkv::FloatMode after = readkv::getFloatMode();
  std::fesetenv(FE_DFL_ENV);
  EXPECT_EQ(result, expected);
  EXPECT_EQ(after, callerMode);
}

TEST(HostWorkspace, IsIndependentOfBatchSize) {
  const DeviceHandle cpu = openDevice("cpu", createDeviceOptions(2));
  const PlanHandle plan = createPlan(cpu.get());
  size_t smallBatchBytes = 0;
  size_t largeBatchBytes = 0;
  checkStatus(readkv_plan_workspace_size(plan.get(), READKV_KERNEL_ATTEND, 2, 1, 8, nullptr,
                                         &smallBatchBytes));
  checkStatus(readkv_plan_workspace_size(plan.get(), READKV_KERNEL_ATTEND, 2000, 4, 8, nullptr,
                                         &largeBatchBytes));
  EXPECT_EQ(smallBatchBytes, largeBatchBytes);
}

TEST(HostFeatures, AreCheckedWhenKernelLoads) {
  // This model has both AVX-512 and AVX-VNNI, which few hosts have.
  const ScopedEnvironmentVariable model("READKV_CPU", "sapphirerapids");
  const TemporaryDirectory directory;
  const readkv_plan_options options = createPlanOptions(READKV_KERNEL_DEQUANTIZE);
  checkStatus(readkv_compile("host", &options, directory.path.c_str()));
  const Json required = Json::parse(readText(directory.path / "dequantize.json")).at("features");
  const Json present = getInstallationInfo().at("cpu").at("features");
  const auto missing = std::ranges::find_if(
      required, [&](const Json &feature) { return std::ranges::count(present, feature) == 0; });

  const readkv_status status = tryCreatePlan(openDevice("cpu").get(), options);
  if (missing == required.end())
    EXPECT_EQ(status, READKV_OK);
  else
    EXPECT_THAT(status, isUnavailable(*missing));
}
