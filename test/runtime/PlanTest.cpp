// Results through the C API. The Python tests check their accuracy against the reference.
#include "Layer.h"

#include <cmath>

using testing::Each;

namespace {

/// Several splits and a part of a page, on both devices.
constexpr int64_t kLongLength = 2100;

} // namespace

using Plans = DeviceParameterizedTest;
INSTANTIATE_FOR_EACH_DEVICE(Plans);

TEST_P(Plans, AttendAtFullDepthIsCloseToExactAttention) {
  Layer layer(device.get(), 2, 600);
  EXPECT_LT(computeRelativeError(layer.run(), layer.computeExactOutput()), 0.03);
}

TEST_P(Plans, DequantizationErrorDecreasesWithBits) {
  Layer layer(device.get(), 2, 40);
  const std::vector<float> keys = layer.keys.read(), values = layer.values.read();
  checkStatus(layer.append());
  double lastError = INFINITY;
  for (const int32_t bits : {0, 2, 4, 8}) {
    checkStatus(layer.dequantize(bits));
    const double error = std::max(computeRelativeError(layer.keys.read(), keys),
                                  computeRelativeError(layer.values.read(), values));
    EXPECT_LT(error, lastError / 2) << bits << " bits";
    lastError = error;
  }
  EXPECT_LT(lastError, 0.02);
}

TEST_P(Plans, OptionalOutputsReportTheReads) {
  Layer layer(device.get(), 1, 200);
  const Tensor<float> lse(device.get(), {1, kQueryHeads, 1});
  const Tensor<int8_t> keyDepths(device.get(), {1, 1, kKvHeads, kDim});
  const Tensor<int8_t> valueDepths(device.get(), {1, 1, kKvHeads, 200});
  const Tensor<float> sinks(device.get(), {kQueryHeads});
  readkv_attend_options &options = layer.attendOptions;
  options.key_bits = 3;
  options.value_bits = 1.5;
  options.scale = 0;
  options.window = 100;
  options.sinks = sinks;
  options.lse = lse;
  options.key_depths = keyDepths;
  options.value_depths = valueDepths;
  layer.run();

  const auto sum = [](const std::vector<int8_t> &depths) {
    return std::accumulate(depths.begin(), depths.end(), 0);
  };
  EXPECT_THAT(lse.read(), Each(testing::FloatNear(std::log(101.f), 1e-3)));
  EXPECT_EQ(sum(keyDepths.read()), kKvHeads * kDim * 3);
  EXPECT_EQ(sum(valueDepths.read()), kKvHeads * 150);
}

TEST_P(Plans, ChunksGiveIdenticalResultsInLessWorkspace) {
  readkv_plan_options options = createPlanOptions();
  Layer unlimited(device.get(), 2, kLongLength, options);
  const size_t full = unlimited.computeWorkspaceSize(READKV_KERNEL_ATTEND);
  unlimited.attendOptions.value_bits = 2;
  const std::vector<float> expected = unlimited.run();
  for (const size_t limit : {size_t{0}, full - 1}) {
    options.workspace_limit = limit;
    Layer limited(device.get(), 2, kLongLength, options);
    limited.attendOptions.value_bits = 2;
    EXPECT_EQ(limited.run(), expected) << "limit " << limit;
    EXPECT_LT(limited.computeWorkspaceSize(READKV_KERNEL_ATTEND), full);
  }
}

TEST_P(Plans, WorkspaceGrowsWithTheCallUpToItsLimit) {
  const PlanHandle plan = createPlan(device.get());
  const int64_t maxWidth = READKV_MAX_TOKENS / readkv_plan_page_tokens(plan.get());
  size_t last = 0;
  for (int64_t width = 1; width <= maxWidth; ++width) {
    size_t bytes = 0;
    checkStatus(readkv_plan_workspace_size(plan.get(), createPlanOptions().kernels, READKV_MAX_ROWS,
                                           1, width, nullptr, &bytes));
    ASSERT_GE(bytes, last) << "width " << width;
    last = bytes;
  }
  EXPECT_GT(last, 0u);
  EXPECT_LE(last, size_t{256} << 20);
}

TEST_P(Plans, ArraysMayHaveAnyStrides) {
  Layer layer(device.get(), 1, 30);
  const std::vector<float> expected = layer.run();

  std::vector<float> queries = layer.queries.read();
  std::ranges::reverse(queries);
  layer.queries.write(queries);
  for (Tensor<float> *array : {&layer.queries, &layer.output}) {
    array->data = static_cast<float *>(array->data) + queries.size() - 1;
    for (int64_t &stride : array->strides)
      stride = -stride;
  }
  checkStatus(layer.attend());
  EXPECT_THAT(layer.output.read(), testing::ElementsAreArray(expected.rbegin(), expected.rend()));
}

TEST_P(Plans, EmptySequencesNeedNoPages) {
  Layer layer(device.get(), 1, 3);
  layer.run();
  layer.lengths.write({0});
  layer.table.write({-1});
  const std::vector<int8_t> before = layer.pages.read();
  EXPECT_THAT(layer.run(), Each(0));
  EXPECT_EQ(layer.pages.read(), before);
}

TEST_P(Plans, PagesThatLeftTheWindowMayBeFreed) {
  Layer layer(device.get(), 1, 600);
  layer.attendOptions.window = 600 - readkv_plan_page_tokens(layer.plan.get());
  const std::vector<float> expected = layer.run();
  layer.table.write({-1});
  checkStatus(layer.attend());
  EXPECT_EQ(layer.output.read(), expected);
}

TEST_P(Plans, CallsWithNoWorkSucceed) {
  Layer layer(device.get(), 1, 3);
  const std::vector<int8_t> before = layer.pages.read();
  layer.keys.sizes[2] = layer.values.sizes[2] = layer.queries.sizes[2] = layer.output.sizes[2] = 0;
  EXPECT_EQ(layer.append(), READKV_OK);
  EXPECT_EQ(layer.attend(), READKV_OK);
  EXPECT_EQ(layer.pages.read(), before);
}

TEST_P(Plans, OutliveTheirDeviceHandle) {
  Layer layer(device.get(), 1, 3);
  const std::vector<float> expected = layer.run();
  DeviceHandle other = openDevice(GetParam());
  layer.plan = createPlan(other.get());
  checkStatus(ProfileData().create(other.get(), layer.profile));
  other.reset();
  EXPECT_EQ(layer.run(), expected);
}

TEST_P(Plans, LoadOnlyRequestedKernels) {
  Layer layer(device.get(), 1, 3, createPlanOptions(READKV_KERNEL_APPEND));
  const Json description = Json::parse(readkv_plan_describe(layer.plan.get()));
  EXPECT_EQ(description.at("device"), readkv_device_name(device.get()));
  EXPECT_EQ(description.at("kernels").size(), 1u);
  EXPECT_EQ(description.at("kernels").at("append").at("layout").at("id"),
            readkv_plan_layout_id(layer.plan.get()));
  EXPECT_EQ(layer.append(), READKV_OK);
  EXPECT_THAT(layer.attend(), isRejected("created without READKV_KERNEL_ATTEND"));
}

TEST_P(Plans, ReportCompileErrors) {
  readkv_plan_options options = createPlanOptions();
  options.q_heads = 7;
  EXPECT_THAT(tryCreatePlan(device.get(), options), FailsWith(READKV_COMPILE_ERROR, "7"));
  for (int32_t readkv_plan_options::*field :
       {&readkv_plan_options::q_heads, &readkv_plan_options::kv_heads,
        &readkv_plan_options::key_dim, &readkv_plan_options::value_dim,
        &readkv_plan_options::key_stored_bits, &readkv_plan_options::value_stored_bits}) {
    for (const int32_t invalid : {0, -1, INT32_MAX}) {
      options = createPlanOptions();
      options.*field = invalid;
      EXPECT_EQ(tryCreatePlan(device.get(), options), READKV_COMPILE_ERROR) << invalid;
    }
  }
}
