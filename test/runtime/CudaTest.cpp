// The runtime's calls to the CUDA driver, observed through the simulator.
#include "CudaSupport.h"
#include "Layer.h"

#include <thread>

TEST_F(Cuda, IsNotInitializedForCpuWork) {
  EXPECT_THAT(recordDriverCalls([] {
                const TemporaryDirectory directory;
                const readkv_plan_options options = createPlanOptions(READKV_KERNEL_DEQUANTIZE);
                checkStatus(readkv_compile("sm_80", &options, directory.path.c_str()));
                const DeviceHandle cpu = openDevice("cpu");
                Layer(cpu.get(), 1, 3).run();
              }),
              testing::IsEmpty());
}

TEST_F(Cuda, PlanCallsOnlyLaunchKernels) {
  const DeviceHandle gpu = openDevice("cuda");
  Layer layer(gpu.get(), 1, 3);
  EXPECT_THAT(recordDriverCalls([&] {
                checkStatus(layer.append());
                checkStatus(layer.attend());
                checkStatus(layer.dequantize(4));
              }),
              testing::UnorderedElementsAre("cuCtxPushCurrent_v2", "cuLaunchKernelEx",
                                            "cuCtxPopCurrent_v2"));
}

TEST_F(Cuda, SecondPlanReusesModules) {
  const DeviceHandle gpu = openDevice("cuda");
  createPlan(gpu.get());
  EXPECT_THAT(recordDriverCalls([&] { createPlan(gpu.get()); }), testing::IsEmpty());
}

TEST_F(Cuda, AnyThreadCanCallAndItsContextIsRestored) {
  const DeviceHandle gpu = openDevice("cuda");
  Layer layer(gpu.get(), 1, 3);
  const std::vector<float> expected = layer.run();
  std::thread([&] {
    EXPECT_EQ(layer.run(), expected);
    EXPECT_EQ(getCurrentContext(), nullptr);
  }).join();
}

TEST_F(Cuda, UsesTheCallersContextAndStream) {
  const CallerContext caller;
  const auto calls = recordDriverCalls([] {
    const DeviceHandle gpu = openDevice("cuda");
    Layer layer(gpu.get(), 1, 3);
    ASSERT_EQ(cuStreamCreate(&layer.execution.stream, 0), 0);
    EXPECT_EQ(layer.append(), READKV_OK);
    ASSERT_EQ(cuStreamDestroy_v2(layer.execution.stream), 0);
    EXPECT_THAT(layer.append(), FailsWith(READKV_DEVICE_ERROR, "CUDA_ERROR_INVALID_HANDLE"));
  });
  EXPECT_THAT(calls, testing::Not(testing::Contains(HasSubstr("PrimaryCtx"))));
  EXPECT_EQ(getCurrentContext(), caller.handle);
}

TEST_F(Cuda, EachChipLoadsOnItsOldestDriver) {
  for (const auto &[chip, driver] : {std::pair{"sm_80", 11000},
                                     {"sm_86", 11010},
                                     {"sm_89", 11080},
                                     {"sm_90", 11080},
                                     {"sm_100", 12070},
                                     {"sm_120", 12080}}) {
    ASSERT_EQ(readkv_ptxsim_set_chip(chip), 0);
    readkv_ptxsim_set_driver_version(driver);
    const PlanHandle plan =
        createPlan(openDevice("cuda").get(), createPlanOptions(READKV_KERNEL_ATTEND));
    EXPECT_EQ(Json::parse(readkv_plan_describe(plan.get()))["kernels"]["attend"]["target"], chip);
  }
}

TEST_F(Cuda, ReportsInvalidDriverLibrary) {
  const ScopedEnvironmentVariable driver("READKV_CUDA_DRIVER", READKV_RUNTIME_PATH);
  EXPECT_THAT(tryOpenDevice("cuda"),
              testing::AllOf(isUnavailable("libreadkv.so"), isUnavailable("cuInit")));
}

TEST_F(Cuda, ReportsOldDriverAndMissingGpu) {
  readkv_ptxsim_fail_next("cuInit", 100);
  EXPECT_THAT(tryOpenDevice("cuda"), isUnavailable("No GPU is visible"));
  readkv_ptxsim_set_driver_version(10020);
  EXPECT_THAT(tryOpenDevice("cuda"), isUnavailable("supports CUDA 10.2, but ReadKV needs 11.0"));
}

TEST_F(Cuda, LoadErrorIncludesDriverLog) {
  readkv_ptxsim_set_driver_version(11000);
  EXPECT_THAT(tryCreatePlan(openDevice("cuda").get()), isUnavailable(".version is too new"));
}
