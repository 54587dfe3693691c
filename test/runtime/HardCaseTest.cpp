// Bugs that similar libraries have had. JitCacheRace is in KernelCacheTest.cpp.
#include "CudaSupport.h"
#include "Layer.h"

#include <thread>

using testing::AllOf;
using testing::Each;

using HardCase = Cuda;

namespace {

Json describeKernels(const PlanHandle &plan) {
  return Json::parse(readkv_plan_describe(plan.get())).at("kernels");
}

/// Broadcasts a layer of one sequence to the maximum batch size. All sequences share its page.
void broadcastSequence(Layer &layer, const Tensor<float> &output, const Tensor<int8_t> &workspace) {
  for (readkv_array *array :
       std::initializer_list<readkv_array *>{&layer.table, &layer.lengths, &layer.queries}) {
    array->sizes[0] = READKV_MAX_ROWS;
    array->strides[0] = 0;
  }
  static_cast<readkv_array &>(layer.output) = output;
  layer.execution.workspace = workspace.data;
  layer.execution.workspace_bytes = workspace.sizes[0];
}

} // namespace

TEST_F(HardCase, ThirtyTwoBitOffsets) {
  constexpr int64_t kStride = 1 << 20;
  for (const char *name : {"cpu", "cuda"}) {
    const DeviceHandle device = openDevice(name);
    const std::vector<float> expected = Layer(device.get(), 1, 1).run();
    for (const int32_t page : {2048, 4096}) {
      // Only that page is backed by the layer's memory, so an offset that wraps misses it.
      Layer layer(device.get(), 1, 1);
      layer.pages.data =
          reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(layer.pages.data) - page * kStride);
      layer.pages.sizes[0] = page + 1;
      layer.pages.strides[0] = kStride;
      layer.table.write({page});
      EXPECT_EQ(layer.run(), expected) << name << ", page " << page;
      EXPECT_THAT(layer.pages.read(), testing::Contains(testing::Ne(0)));
    }
  }
}

TEST_F(HardCase, GraphReplay) {
  const CallerContext caller;
  const DeviceHandle gpu = openDevice("cuda");
  Layer layer(gpu.get(), 1, 4097);
  layer.keys.sizes[2] = layer.values.sizes[2] = 17;
  layer.lengths.write({17});
  checkStatus(layer.append());
  layer.keys.sizes[2] = layer.values.sizes[2] = 1;
  layer.attendOptions.value_bits = 2;
  layer.execution.stream = caller.stream;
  layer.lengths.write({1});
  void *graph = caller.capture([&] {
    checkStatus(layer.append());
    checkStatus(layer.attend());
  });
  EXPECT_THAT(layer.output.read(), Each(0)) << "a capture runs nothing";

  std::vector<int32_t> table = layer.table.read();
  for (const int32_t length : {17, 4097, 0}) {
    layer.lengths.write({length});
    ASSERT_EQ(cuGraphLaunch(graph, caller.stream), 0);
    const std::vector<float> replayed = layer.output.read();
    EXPECT_EQ(layer.run(), replayed) << length;
    std::ranges::rotate(table, table.begin() + 1);
    layer.table.write(table);
  }
}

TEST_F(HardCase, FirstCallInsideCapture) {
  const CallerContext caller;
  const DeviceHandle gpu = openDevice("cuda");
  Layer layer(gpu.get(), 1, 3, createPlanOptions(READKV_KERNEL_APPEND | READKV_KERNEL_ATTEND));
  layer.execution.stream = caller.stream;
  const auto step = [&] {
    checkStatus(layer.append());
    checkStatus(layer.attend());
    EXPECT_THAT(layer.dequantize(4), isRejected("created without READKV_KERNEL_DEQUANTIZE"));
    layer.execution.workspace_bytes = layer.computeWorkspaceSize(READKV_KERNEL_ATTEND) - 1;
    EXPECT_THAT(layer.attend(), isRejected("needs a workspace"));
  };
  std::vector<std::string> calls;
  EXPECT_NE(caller.capture([&] { calls = recordDriverCalls(step); }), nullptr);
  EXPECT_THAT(calls, testing::UnorderedElementsAre("cuCtxPushCurrent_v2", "cuLaunchKernelEx",
                                                   "cuCtxPopCurrent_v2"));
  const auto createPlanInCapture = [&] {
    EXPECT_THAT(tryCreatePlan(gpu.get()),
                FailsWith(READKV_DEVICE_ERROR, "before the capture begins"));
  };
  EXPECT_EQ(caller.capture(createPlanInCapture), nullptr);
}

TEST_F(HardCase, GridLimit) {
  const CallerContext caller;
  for (const std::string name : {"cpu", "cuda"}) {
    const DeviceHandle device = openDevice(name.c_str());
    Layer layer(device.get(), 1, 1);
    const std::vector<float> expected = layer.run();
    layer.batch = READKV_MAX_ROWS;
    const Tensor<float> output(device.get(), {layer.batch, kQueryHeads, 1, kDim});
    const Tensor<int8_t> workspace(
        device.get(), {static_cast<int64_t>(layer.computeWorkspaceSize(READKV_KERNEL_ATTEND))});
    broadcastSequence(layer, output, workspace);
    layer.execution.stream = caller.stream;
    // The simulator would take minutes to run this, but validates each grid during a capture.
    EXPECT_NE(caller.capture([&] { EXPECT_EQ(layer.attend(), READKV_OK); }), nullptr);
    if (name == "cpu") {
      const std::vector<float> all = output.read();
      for (auto next = all.begin(); next != all.end(); next += std::ssize(expected))
        ASSERT_TRUE(std::equal(expected.begin(), expected.end(), next));
    }
  }
}

TEST_F(HardCase, LaunchErrorIsReported) {
  const DeviceHandle gpu = openDevice("cuda");
  Layer layer(gpu.get(), 1, 3);
  readkv_ptxsim_fail_next("cuLaunchKernelEx", 719);
  EXPECT_THAT(layer.append(), FailsWith(READKV_DEVICE_ERROR, "cuLaunchKernelEx failed"));
  EXPECT_EQ(getCurrentContext(), nullptr);
}

TEST_F(HardCase, SharedMemory) {
  readkv_plan_options options = createPlanOptions(READKV_KERNEL_ATTEND);
  options.q_heads = 16 * kKvHeads;
  options.key_dim = options.value_dim = 256;
  readkv_ptxsim_set_device_count(2);
  for (const char *chip : {"sm_86", "sm_89", "sm_120"}) {
    ASSERT_EQ(readkv_ptxsim_set_chip(chip), 0);
    for (const char *name : {"cuda:0", "cuda:1"}) {
      PlanHandle plan;
      const Json counters =
          collectStatistics([&] { plan = createPlan(openDevice(name).get(), options); });
      const Json phases = describeKernels(plan).at("attend").at("phases");
      int large = 0;
      for (const Json &phase : phases) {
        EXPECT_LE(phase.at("shared_bytes"), 101376) << chip;
        large += phase.at("shared_bytes") > 48 << 10;
      }
      EXPECT_EQ(counters.at("driver_calls").value("cuFuncSetAttribute", 0), large) << chip << name;
    }
  }
}

TEST_F(HardCase, EveryPhaseRunsOnGpu) {
  const DeviceHandle gpu = openDevice("cuda");
  Layer layer(gpu.get(), 1, 3);
  layer.attendOptions.key_bits = 3;
  layer.attendOptions.value_bits = 1;
  const Json ran = collectStatistics([&] { layer.run(); }).at("kernels");
  const Json attend = describeKernels(layer.plan).at("attend");
  EXPECT_EQ(attend.at("target"), "sm_90");
  ASSERT_FALSE(attend.at("phases").empty());
  for (const Json &phase : attend.at("phases"))
    EXPECT_EQ(ran.at(phase.at("symbol").get<std::string>()).at("launches"), 1);
}

TEST_F(HardCase, PtxNewerThanTheDriver) {
  readkv_ptxsim_set_chip("sm_86");
  readkv_ptxsim_set_driver_version(12020);
  const DeviceHandle gpu = openDevice("cuda");
  const readkv_plan_options options = createPlanOptions(READKV_KERNEL_ATTEND);
  for (const auto &[error, remedy] : {std::pair{221, "libnvidia-ptxjitcompiler"},
                                      {222, "Update it"},
                                      {223, "CUDA_DISABLE_PTX_JIT"}}) {
    readkv_ptxsim_fail_next("cuModuleLoadDataEx", error);
    EXPECT_THAT(tryCreatePlan(gpu.get(), options),
                AllOf(isUnavailable("CUDA 12.2"), isUnavailable("sm_86"), isUnavailable(remedy)));
  }
  EXPECT_EQ(tryCreatePlan(gpu.get(), options), READKV_OK);
}

TEST_F(HardCase, DriverUnavailable) {
  for (const auto &[error, remedy] :
       {std::pair{46, "compute mode"}, {802, "nvidia-fabricmanager"}, {804, "cuda-compat"}}) {
    readkv_ptxsim_fail_next("cuInit", error);
    EXPECT_THAT(tryOpenDevice("cuda"), isUnavailable(remedy));
  }
  EXPECT_EQ(tryOpenDevice("cuda"), READKV_OK);
}

TEST_F(HardCase, StubOrMissingDriver) {
  EXPECT_EQ(tryOpenDevice("cuda"), READKV_OK);
  readkv_ptxsim_set_stub(1);
  EXPECT_THAT(tryOpenDevice("cuda"), AllOf(isUnavailable("stub"), isUnavailable("ptxsim.so")));

  const TemporaryDirectory empty;
  const fs::path missing = empty.path / "libcuda.so.1";
  const ScopedEnvironmentVariable driver("READKV_CUDA_DRIVER", missing.c_str());
  EXPECT_THAT(tryOpenDevice("cuda"),
              AllOf(isUnavailable(missing), isUnavailable("Install NVIDIA's")));
  EXPECT_EQ(tryOpenDevice("cpu"), READKV_OK);
  EXPECT_THAT(getInstallationInfo().at("cuda").at("error"),
              HasSubstr("cannot load the CUDA driver"));
}

TEST_F(HardCase, Fork) {
  const DeviceHandle cpu = openDevice("cpu", createDeviceOptions(2));
  const auto decode = [&] { return Layer(cpu.get(), 2, 40).run(); };
  std::vector<float> expected;
  EXPECT_THAT(recordDriverCalls([&] { expected = decode(); }), testing::IsEmpty());

  DeviceHandle gpu = openDevice("cuda");
  auto layer = std::make_unique<Layer>(gpu.get(), 1, 3);
  EXPECT_TRUE(ChildProcess([&] {
                EXPECT_EQ(decode(), expected);
                EXPECT_THAT(layer->append(), isUnavailable("forked"));
                EXPECT_THAT(tryOpenDevice("cuda"), isUnavailable("forked"));
                layer.reset();
                gpu.reset();
              }).waitForSuccess());
  EXPECT_EQ(layer->append(), READKV_OK);
}

TEST_F(HardCase, WrongGpu) {
  readkv_ptxsim_set_device_count(2);
  std::thread([] {
    const CallerContext caller;
    const DeviceHandle first = openDevice("cuda"), second = openDevice("cuda:1");
    Layer firstLayer(first.get(), 1, 3), secondLayer(second.get(), 1, 3);
    EXPECT_EQ(secondLayer.run(), firstLayer.run());
    EXPECT_EQ(getCurrentContext(), caller.handle);

    secondLayer.queries.data = firstLayer.queries.data;
    EXPECT_THAT(secondLayer.attend(),
                isRejected("queries must be on the plan's device, cuda:1, but is on cuda:0"));
    secondLayer.execution.workspace = firstLayer.execution.workspace;
    EXPECT_THAT(secondLayer.append(), isRejected("the workspace must be on the plan's device"));
  }).join();
}
