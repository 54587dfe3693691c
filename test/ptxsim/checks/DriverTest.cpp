#include "checks/Harness.h"

#include <cstdlib>
#include <fstream>
#include <thread>

namespace checks {
namespace {

using Driver = DeviceTest;

int getAttribute(CUdevice_attribute attribute) {
  int value = 0;
  checkResult(cuDeviceGetAttribute(&value, attribute, 0));
  return value;
}

TEST_F(Driver, ReportsDeviceAttributes) {
  char name[64];
  checkResult(cuDeviceGetName(name, sizeof name, 0));
  EXPECT_NE(std::string(name).find("simulator"), std::string::npos);
  EXPECT_EQ(getAttribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), 132);
  EXPECT_EQ(getAttribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y), 65535);

  EXPECT_NE(readkv_ptxsim_set_chip("sm_1"), 0);
  ASSERT_EQ(readkv_ptxsim_set_chip("sm_86"), 0);
  EXPECT_EQ(getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), 8);
  EXPECT_EQ(getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR), 6);
  EXPECT_EQ(getAttribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), 101376);
  CUdevice device = 0;
  EXPECT_EQ(cuDeviceGet(&device, 1), CUDA_ERROR_INVALID_DEVICE);
}

TEST_F(Driver, AContextIsCurrentInOneThreadOnly) {
  CUcontext context = nullptr;
  checkResult(cuCtxGetCurrent(&context));
  std::thread([&] {
    CUdeviceptr address = 0;
    EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuCtxPopCurrent(nullptr), CUDA_ERROR_INVALID_CONTEXT);
    checkResult(cuCtxSetCurrent(context));
    EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_SUCCESS);
  }).join();
}

TEST_F(Driver, ReleasingTheContextFreesItsAllocations) {
  const Buffer<uint32_t> buffer(1);
  int ordinal = -1;
  checkResult(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, buffer.address));
  EXPECT_EQ(ordinal, 0);
  TearDown();
  SetUp();
  EXPECT_EQ(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, buffer.address),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, CopiesAndFillsStayInBounds) {
  CUstream stream = nullptr;
  checkResult(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  const Buffer<uint32_t> first(3), second(3);
  checkResult(cuMemsetD32Async(first.address, 7, 3, stream));
  checkResult(cuMemsetD8(first.address + 4, 1, 2));
  checkResult(cuMemcpyDtoDAsync(second.address, first.address, 12, stream));
  EXPECT_EQ(second.read(), (std::vector<uint32_t>{7, 0x101, 7}));
  EXPECT_EQ(cuMemcpyDtoD(second.address + 1, first.address, 12), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD32Async(first.address, 0, 4, stream), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(first.address + 4), CUDA_ERROR_INVALID_VALUE);
  checkResult(cuStreamDestroy(stream));
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Driver, ElapsedTimeIsZero) {
  CUevent event = nullptr;
  float milliseconds = -1;
  checkResult(cuEventCreate(&event, CU_EVENT_DEFAULT));
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event, event), CUDA_ERROR_INVALID_HANDLE);
  checkResult(cuEventRecord(event, CU_STREAM_PER_THREAD));
  checkResult(cuStreamWaitEvent(nullptr, event, 0));
  checkResult(cuEventElapsedTime(&milliseconds, event, event));
  EXPECT_EQ(milliseconds, 0);
  checkResult(cuEventDestroy(event));
  EXPECT_EQ(cuEventSynchronize(event), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Driver, LargeSharedMemoryNeedsTheOptIn) {
  CUfunction function = compileKernel(".shared .b8 s[1024]; st.shared.b8 [s], 0;");
  const auto launchWith = [&](unsigned bytes) {
    return launchKernel(function, {1, 1, bytes}, CUdeviceptr{0});
  };
  const auto optIn = [&](int bytes) {
    return cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  };
  EXPECT_EQ(launchWith(47 * 1024), CUDA_SUCCESS);
  EXPECT_EQ(launchWith(47 * 1024 + 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(optIn(226 * 1024 + 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(optIn(226 * 1024), CUDA_SUCCESS);
  EXPECT_EQ(launchWith(226 * 1024), CUDA_SUCCESS);
}

TEST_F(Driver, GridAndBlockLimits) {
  CUfunction function = compileKernel("");
  CUdeviceptr unused = 0;
  void *parameters[] = {&unused};
  const auto launchWith = [&](unsigned gridY, unsigned blockX, unsigned blockY) {
    return cuLaunchKernel(function, 1, gridY, 1, blockX, blockY, 1, 0, nullptr, parameters,
                          nullptr);
  };
  EXPECT_EQ(launchWith(65535, 1, 1), CUDA_SUCCESS);
  EXPECT_EQ(launchWith(65536, 1, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launchWith(0, 1, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launchWith(1, 512, 2), CUDA_SUCCESS);
  EXPECT_EQ(launchWith(1, 512, 3), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, RejectsUnsupportedTargetAndPtxVersion) {
  readkv_ptxsim_set_chip("sm_89");
  EXPECT_THROW(loadPtxFile("Portable"), std::runtime_error);
  CUmodule module = nullptr;
  readkv_ptxsim_set_driver_version(11070);
  EXPECT_EQ(cuModuleLoadData(&module, wrapInModule("").c_str()),
            CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  readkv_ptxsim_set_driver_version(11080);
  EXPECT_EQ(cuModuleLoadData(&module, wrapInModule("").c_str()), CUDA_SUCCESS);
}

TEST_F(Driver, UnloadingAModuleInvalidatesItsFunctions) {
  CUmodule module = loadPtxFile("Faults");
  CUfunction function = nullptr;
  EXPECT_EQ(cuModuleGetFunction(&function, module, "absent"), CUDA_ERROR_NOT_FOUND);
  function = getFunction(module, "spin");
  checkResult(cuModuleUnload(module));
  EXPECT_EQ(launchKernel(function, {}), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Driver, AnInjectedErrorHappensOnce) {
  readkv_ptxsim_fail_next("cuCtxSynchronize", CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_EQ(getStatistics()["driver_calls"]["cuCtxSynchronize"], 2);
  const char *name = nullptr;
  checkResult(cuGetErrorName(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, &name));
  EXPECT_STREQ(name, "CUDA_ERROR_JIT_COMPILER_NOT_FOUND");
}

TEST_F(Driver, InitFailsInAForkedChild) {
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_EXIT(std::_Exit(cuInit(0)), testing::ExitedWithCode(CUDA_ERROR_NOT_INITIALIZED), "");
}

/// This style of death test re-executes the program, so the child reads the environment.
TEST(Environment, SelectsTheChipAndTheStatisticsFile) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const std::string path = PTX_DIRECTORY "/statistics.json";
  std::remove(path.c_str());
  const auto child = [&] {
    setenv("READKV_PTXSIM_STATS", path.c_str(), 1);
    setenv("READKV_PTXSIM_CHIP", "sm_120", 1);
    checkResult(cuInit(0));
    std::exit(getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(12), "");
  const nlohmann::json written = nlohmann::json::parse(std::ifstream(path));
  EXPECT_EQ(written["launches"], 0);
  EXPECT_EQ(written["driver_calls"]["cuInit"], 1);
}

} // namespace
} // namespace checks
