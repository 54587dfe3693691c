#include "checks/Harness.h"

namespace checks {
namespace {

class Graphs : public DeviceTest {
protected:
  void beginCapture() {
    checkResult(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    checkResult(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  }

  CUstream stream = nullptr;
  CUgraph graph = nullptr;
};

TEST_F(Graphs, ReplayWithTheArgumentsOfTheCapture) {
  CUfunction add = compileKernel("red.global.add.u32 [%rd0], 1;");
  const Buffer<uint32_t> counter(std::vector<uint32_t>{0});
  CUdeviceptr argument = counter.address;
  void *parameters[] = {&argument};
  beginCapture();
  checkResult(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr));
  checkResult(cuStreamEndCapture(stream, &graph));
  argument = 0;
  EXPECT_EQ(counter.read()[0], 0u);

  CUgraphExec executable = nullptr;
  checkResult(cuGraphInstantiateWithFlags(&executable, graph, 0));
  checkResult(cuGraphDestroy(graph));
  checkResult(cuGraphLaunch(executable, stream));
  checkResult(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(counter.read()[0], 2u);
  checkResult(cuGraphExecDestroy(executable));
  EXPECT_EQ(cuGraphLaunch(executable, stream), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Graphs, UnsupportedCallsInvalidateTheCapture) {
  const Buffer<uint32_t> buffer(1);
  beginCapture();
  CUdeviceptr address = 0;
  CUmodule module = nullptr;
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(cuModuleLoadData(&module, wrapInModule("").c_str()),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(cuMemsetD8(buffer.address, 0, 4), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  checkResult(cuStreamIsCapturing(stream, &status));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
  EXPECT_EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_SUCCESS);
}

} // namespace
} // namespace checks
