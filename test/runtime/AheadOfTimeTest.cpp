// Kernels from a kernel directory, and from MLIR text.
#include "Layer.h"

namespace {

class AheadOfTime : public DeviceParameterizedTest {
protected:
  AheadOfTime() { options.kernel_dir = directory.path.c_str(); }

  void compile(uint32_t kernels) {
    options.kernels = kernels;
    checkStatus(readkv_compile(isOnCpu ? "host" : "sm_80", &options, directory.path.c_str()));
  }
  readkv_status load() { return tryCreatePlan(device.get(), options); }

  bool isOnCpu = GetParam() == std::string("cpu");
  TemporaryDirectory directory;
  readkv_plan_options options = createPlanOptions();
};
INSTANTIATE_FOR_EACH_DEVICE(AheadOfTime);

} // namespace

TEST_P(AheadOfTime, LoadsKernelsFromDirectory) {
  compile(READKV_KERNEL_ALL);
  Layer layer(device.get(), 1, 100, options);
  const Json kernels = Json::parse(readkv_plan_describe(layer.plan.get())).at("kernels");
  for (const std::string name : {"append", "attend", "dequantize"}) {
    EXPECT_EQ(kernels.at(name).at("origin"), "folder");
    EXPECT_THAT(readText(directory.path / (name + ".mlir")), HasSubstr("readkv."));
  }
  EXPECT_LT(computeRelativeError(layer.run(), layer.computeExactOutput()), 0.03);
}

TEST_P(AheadOfTime, RejectsDirectoryOfAnotherPlan) {
  compile(READKV_KERNEL_DEQUANTIZE);
  options.key_dim = 128;
  EXPECT_THAT(load(), isUnavailable("it has key_dim 64, but the plan has 128"));
  options.key_dim = kDim;
  EXPECT_THAT(tryCreatePlan(openDevice(isOnCpu ? "cuda" : "cpu").get(), options),
              isUnavailable("cannot run on"));
  options.kernels = READKV_KERNEL_APPEND;
  EXPECT_THAT(load(), isUnavailable("append.json: No such file"));
}

TEST_P(AheadOfTime, RejectsDamagedFiles) {
  compile(READKV_KERNEL_DEQUANTIZE);
  const fs::path manifest = directory.path / "dequantize.json";
  const Json valid = Json::parse(readText(manifest));
  const auto loadWith = [&](const char *key, const Json &value) {
    Json changed = valid;
    changed[key] = value;
    writeText(manifest, changed.dump());
    return load();
  };
  EXPECT_THAT(loadWith("build_id", "older"), isUnavailable("it is from build older"));
  EXPECT_THAT(loadWith("row_bytes", 1), isUnavailable("do not match their checksum"));
  writeText(manifest, "{");
  EXPECT_THAT(load(), isUnavailable("launch data is damaged"));

  writeText(manifest, valid.dump());
  EXPECT_EQ(load(), READKV_OK);
  fs::resize_file(directory.path / (isOnCpu ? "dequantize.bin" : "dequantize.ptx"), 100);
  EXPECT_THAT(load(), isUnavailable("do not match their checksum"));
}

TEST(Compile, RejectsInvalidTargetAndDirectory) {
  const TemporaryDirectory directory;
  readkv_plan_options options = createPlanOptions(READKV_KERNEL_DEQUANTIZE);
  EXPECT_THAT(readkv_compile("sm_52", &options, directory.path.c_str()),
              FailsWith(READKV_COMPILE_ERROR, "sm_52"));
  writeText(directory.path / "file", "");
  EXPECT_THAT(readkv_compile("sm_80", &options, (directory.path / "file/below").c_str()),
              isUnavailable("cannot write to"));

  checkStatus(readkv_compile("sm_120", &options, directory.path.c_str()));
  options.kernel_dir = directory.path.c_str();
  EXPECT_THAT(tryCreatePlan(openDevice("cuda").get(), options),
              isUnavailable("compiled for sm_120, and cannot run on cuda:0, which needs sm_90"));
}

/// The text of the standard dequantize kernel serves as a user's source.
class CustomKernels : public AheadOfTime {
protected:
  readkv_status create(const std::string &source) {
    readkv_kernel *created = nullptr;
    const readkv_status status = readkv_kernel_create(device.get(), source.c_str(), &created);
    kernel.reset(created);
    return status;
  }

  /// Reads no bits, so each key and value equals its head's `mean`.
  std::vector<readkv_argument> createDequantizeArguments() {
    compile(READKV_KERNEL_DEQUANTIZE);
    checkStatus(create(readText(directory.path / "dequantize.mlir")));
    checkStatus(layer.append());
    return {{&layer.pages, 0}, {&layer.table, 0},  {&layer.lengths, 0}, {&noStarts, 0},
            {&layer.keys, 0},  {&layer.values, 0}, {&mean, 0},          {&matrix, 0},
            {&mean, 0},        {&matrix, 0},       {nullptr, 0}};
  }

  readkv_status launch(const std::vector<readkv_argument> &arguments) const {
    return readkv_kernel_launch(kernel.get(), arguments.data(), arguments.size(), &layer.execution);
  }

  KernelHandle kernel;
  Tensor<int32_t> noStarts{device.get(), {0}};
  Layer layer{device.get(), 1, 1};
  Tensor<float> mean{device.get(), {kKvHeads, kDim}, generateGaussians(kKvHeads * kDim, 0)};
  Tensor<float> matrix{device.get(), {kKvHeads, kDim, kDim}};
};
INSTANTIATE_FOR_EACH_DEVICE(CustomKernels);

TEST_P(CustomKernels, RunWithPositionalArguments) {
  const std::vector<readkv_argument> arguments = createDequantizeArguments();
  EXPECT_EQ(Json::parse(readkv_kernel_describe(kernel.get())).at("arguments").size(),
            arguments.size());
  size_t bytes = 0;
  checkStatus(
      readkv_kernel_workspace_size(kernel.get(), arguments.data(), arguments.size(), &bytes));
  EXPECT_EQ(bytes, layer.computeWorkspaceSize(READKV_KERNEL_DEQUANTIZE));
  checkStatus(launch(arguments));
  EXPECT_EQ(layer.keys.read(), mean.read());
}

TEST_P(CustomKernels, ValidateArguments) {
  const std::vector<readkv_argument> valid = createDequantizeArguments();
  const auto launchWith = [&](size_t index, readkv_argument argument) {
    std::vector<readkv_argument> arguments = valid;
    arguments[index] = argument;
    return launch(arguments);
  };
  EXPECT_THAT(launch({valid[0]}), isRejected("takes 11 arguments, but was given 1"));
  EXPECT_THAT(launchWith(4, {nullptr, 1}), isRejected("keys must be an array, but is a scalar"));
  EXPECT_THAT(launchWith(6, {&matrix, 0}), isRejected("key_mean must have shape [2, 64]"));
  EXPECT_THAT(launchWith(10, {&mean, 0}), isRejected("bits must be a scalar, but is an array"));
  EXPECT_THAT(launchWith(10, {nullptr, 1.5}), isRejected("bits must be a whole number"));
  EXPECT_THAT(launchWith(10, {nullptr, 1e10}), isRejected("to 2147483647"));
  layer.pages.data = static_cast<char *>(layer.pages.data) + 16;
  EXPECT_THAT(launch(valid), isRejected("pages must be aligned to 64 bytes"));
}

TEST_P(CustomKernels, ReportCompilerDiagnostics) {
  EXPECT_THAT(create("readkv.nonsense"), FailsWith(READKV_COMPILE_ERROR, "nonsense"));
  EXPECT_THAT(create("\xff"), isRejected("must be UTF-8"));
  EXPECT_EQ(kernel, nullptr);
}
