// Each option reaches its kernel, or is rejected. The Python tests compare results with the
// reference.
#include "CudaSupport.h"
#include "Layer.h"

#include <cmath>
#include <numeric>

using testing::Each;
using testing::FloatNear;

namespace {

class Options : public DeviceParameterizedTest {
protected:
  /// With logits of 0, the log-sum-exp counts the tokens that each query of the first head sees.
  std::vector<long> countVisibleTokens(Layer &layer) {
    const int64_t batch = layer.queries.sizes[0], tokens = layer.queries.sizes[2];
    const Tensor<float> lse(device.get(), {batch, kQueryHeads, tokens});
    layer.attendOptions.scale = 0;
    layer.attendOptions.lse = lse;
    checkStatus(layer.attend());
    layer.attendOptions.lse = {};
    const std::vector<float> logs = lse.read();
    std::vector<long> counts(batch * tokens);
    for (int64_t i = 0; i < batch * tokens; ++i)
      counts[i] = std::lround(std::exp(logs[i / tokens * kQueryHeads * tokens + i % tokens]));
    return counts;
  }

  std::vector<float> measureBitsRead(Layer &layer) {
    const Tensor<float> bits(device.get(), {1, 1, kKvHeads, 2});
    layer.attendOptions.key_bits = layer.attendOptions.value_bits = 2;
    layer.attendOptions.bits_read = bits;
    layer.run();
    layer.attendOptions.bits_read = {};
    return bits.read();
  }

  bool isOnCpu = GetParam() == std::string("cpu");
  readkv_plan_options options = createPlanOptions(READKV_KERNEL_APPEND | READKV_KERNEL_ATTEND);
};
INSTANTIATE_FOR_EACH_DEVICE(Options);

/// Packs a layer's queries, one for each sequence, into a batch of 1.
void packQueries(Layer &layer) {
  for (Tensor<float> *array : {&layer.queries, &layer.output}) {
    std::swap(array->sizes[0], array->sizes[2]);
    std::swap(array->strides[0], array->strides[2]);
  }
}

} // namespace

TEST_P(Options, TheToleranceReaderReadsLessAtALargerTolerance) {
  options.reader = READKV_READER_TOLERANCE;
  Layer layer(device.get(), 1, 300, options);
  const Tensor<float> bits(device.get(), {1, 1, kKvHeads, 2});
  layer.attendOptions.bits_read = bits;
  EXPECT_EQ(layer.attendOptions.tolerance, READKV_DEFAULT_TOLERANCE);
  EXPECT_LT(computeRelativeError(layer.run(), layer.computeExactOutput()), 0.05);
  const std::vector<float> defaultBits = bits.read();
  layer.attendOptions.tolerance = 0.3;
  checkStatus(layer.attend());
  EXPECT_THAT(bits.read(), testing::Pointwise(testing::Lt(), defaultBits));
  layer.attendOptions.tolerance = 0;
  EXPECT_EQ(layer.attend(), READKV_INVALID_ARGUMENT);
}

TEST_P(Options, TheRestrictedReaderReadsEveryItem) {
  options.reader = READKV_READER_RESTRICTED;
  Layer layer(device.get(), 1, 40, options);
  const Tensor<int8_t> depths(device.get(), {1, 1, kKvHeads, 40});
  layer.attendOptions.value_depths = depths;
  layer.attendOptions.value_bits = 2;
  layer.run();
  EXPECT_THAT(depths.read(), Each(2));
  layer.attendOptions.value_bits = 1.5;
  EXPECT_THAT(layer.attend(), isRejected("value_bits must be from 2 to 8, but is 1.5"));
}

TEST_P(Options, ADepthRuleSetsTheBitsRead) {
  options.depth_rule = R"(
    func.func @key_depth(%depth: i32, %weight: f32, %index: i32, %head: i32, %rate: f32) -> i32 {
      %c7 = arith.constant 7 : i32
      return %c7 : i32
    })";
  Layer layer(device.get(), 1, 40, options);
  EXPECT_EQ(measureBitsRead(layer)[0], 6);
  options.reader = READKV_READER_TOLERANCE;
  EXPECT_THAT(tryCreatePlan(device.get(), options),
              isRejected("depth_rule needs the adaptive reader"));
}

TEST_P(Options, CodeDeterminesLayout) {
  options.kernels = READKV_KERNEL_APPEND;
  const PlanHandle uniform = createPlan(device.get(), options);
  EXPECT_EQ(readkv_plan_code(uniform.get()), READKV_CODE_UNIFORM);
  EXPECT_EQ(readkv_plan_page_tokens(uniform.get()), 128);
  options.value_stored_bits = 5;
  const PlanHandle lloyd = createPlan(device.get(), options);
  EXPECT_EQ(readkv_plan_code(lloyd.get()), READKV_CODE_LLOYD);
  EXPECT_THAT(readkv_plan_layout_id(uniform.get()), testing::StartsWith("uniform-"));
  EXPECT_THAT(readkv_plan_layout_id(lloyd.get()), testing::StartsWith("lloyd-"));
  options.code = READKV_CODE_UNIFORM;
  EXPECT_THAT(
      tryCreatePlan(device.get(), options),
      FailsWith(READKV_COMPILE_ERROR, "uniform code must be from 2 to 8 in steps of 2, but is 5"));
}

TEST_P(Options, TheFullReaderIgnoresTheRates) {
  options.reader = READKV_READER_FULL;
  options.query_block = 2;
  Layer layer(device.get(), 1, 40, options);
  EXPECT_THAT(measureBitsRead(layer), Each(8));
  layer.attendOptions.recent = 1;
  EXPECT_THAT(layer.attend(), isRejected("recent needs the adaptive reader"));
  layer.attendOptions.recent = 0;
  layer.attendOptions.query_starts = layer.lengths;
  EXPECT_THAT(layer.attend(), isRejected("query_starts needs a query_block of 1"));
}

TEST_P(Options, RecentKeysCountTowardKeyBudget) {
  Layer layer(device.get(), 1, 192, options);
  const Tensor<int8_t> depths(device.get(), {1, 1, kKvHeads, kDim});
  layer.attendOptions.key_depths = depths;
  layer.attendOptions.recent = 8;
  // 8 keys of 8 bits and 184 of 110 / 64 bits, where one more digit would pass the mean of 2.
  EXPECT_THAT(measureBitsRead(layer)[0], FloatNear((8 * 8 + 184 * 110.0 / 64) / 192, 1e-5));
  const std::vector<int8_t> read = depths.read();
  EXPECT_EQ(std::accumulate(read.begin(), read.begin() + kDim, 0), 110);
}

TEST_P(Options, PooledBudgetsAndAMask) {
  options.pooled = options.mask = 1;
  std::vector<int8_t> flags(40, 1);
  std::fill_n(flags.begin(), 10, 0);
  Tensor<int8_t> mask(device.get(), {1, 1, 1, 40}, flags);
  mask.sizes[1] = kQueryHeads;
  mask.strides[1] = 0;

  Layer layer(device.get(), 1, 40, options);
  EXPECT_THAT(layer.attend(), isRejected("mask must be present"));
  std::vector<float> queries = layer.queries.read();
  for (int i = 0; i < kQueryHeads / kKvHeads * kDim; ++i)
    queries[i] *= 8;
  layer.queries.write(queries);
  layer.attendOptions.mask = mask;
  const std::vector<float> bits = measureBitsRead(layer);
  EXPECT_GT(bits[0], 3);
  EXPECT_EQ(bits[0] + bits[2], 4);

  options.workspace_limit = 0;
  Layer chunkedLayer(device.get(), 1, 40, options);
  chunkedLayer.queries.write(queries);
  chunkedLayer.attendOptions.mask = mask;
  EXPECT_EQ(measureBitsRead(chunkedLayer), bits);
  EXPECT_EQ(chunkedLayer.output.read(), layer.output.read());

  EXPECT_EQ(countVisibleTokens(layer), std::vector{30L});
  layer.attendOptions.mask.strides[1] = 1;
  EXPECT_THAT(layer.attend(), isRejected("dimension 1 of mask must have stride 0"));
}

TEST_P(Options, StartsAndPackedQueriesDetermineVisibility) {
  Layer layer(device.get(), 3, 20, options);
  checkStatus(layer.append());
  const Tensor<int32_t> starts(device.get(), {3}, {0, 20, 5});
  layer.starts = starts;
  layer.table.write({2, -1, 0});
  EXPECT_EQ(countVisibleTokens(layer), (std::vector{20L, 0L, 15L}));

  const Tensor<int32_t> queryStarts(device.get(), {4}, {0, 2, 2, 3});
  packQueries(layer);
  layer.attendOptions.query_starts = queryStarts;
  EXPECT_EQ(countVisibleTokens(layer), (std::vector{19L, 20L, 15L}));
  layer.attendOptions.non_causal = 1;
  EXPECT_EQ(countVisibleTokens(layer), (std::vector{20L, 20L, 15L}));

  const Tensor<float> slopes(device.get(), {kQueryHeads}, std::vector<float>(kQueryHeads, 20));
  layer.attendOptions.alibi = slopes;
  EXPECT_EQ(countVisibleTokens(layer), (std::vector{1L, 1L, 1L}));
}

TEST_P(Options, CountsSkipPadding) {
  Layer padded(device.get(), 1, 7, options), reference(device.get(), 1, 7, options);
  const Tensor<int32_t> counts(device.get(), {1}, {3});
  padded.appendOptions.counts = counts;
  for (Tensor<float> *array : {&reference.keys, &reference.values}) {
    array->data = static_cast<float *>(array->data) + 4 * array->strides[2];
    array->sizes[2] = 3;
  }
  padded.lengths.write({3});
  reference.lengths.write({3});
  EXPECT_EQ(padded.run(), reference.run());
}

TEST_P(Options, SlotsAndRope) {
  // A half turn negates the keys.
  Layer reference(device.get(), 1, 3, options);
  std::vector<float> keys = reference.keys.read();
  std::ranges::transform(keys, keys.begin(), std::negate());
  reference.keys.write(keys);
  reference.keys.sizes[2] = reference.values.sizes[2] = 2;
  reference.lengths.write({2});
  checkStatus(reference.append());

  options.kernels = READKV_KERNEL_APPEND;
  options.slots = options.rope = 1;
  Layer layer(device.get(), 1, 3, options);
  Tensor<int64_t> slots(device.get(), {1, 3}, {0, 1, -1});
  const Tensor<float> cos(device.get(), {1, 3, kDim}, std::vector<float>(size_t{3} * kDim, -1));
  const Tensor<float> sin(device.get(), {1, 3, kDim});
  static_cast<readkv_array &>(layer.table) = static_cast<readkv_array &>(layer.lengths) = {};
  EXPECT_THAT(layer.append(), isRejected("slots must be present"));
  layer.appendOptions.slots = slots;
  layer.appendOptions.cos = cos;
  layer.appendOptions.sin = sin;
  layer.appendOptions.cos.sizes[2] = 3;
  EXPECT_THAT(layer.append(), isRejected("an even number of channels, at most 64, but has 3"));
  layer.appendOptions.cos = cos;
  checkStatus(layer.append());
  EXPECT_TRUE(layer.pages.read() == reference.pages.read());

  slots.write({-1, -1, int64_t{1} << 32});
  if (isOnCpu)
    EXPECT_THAT(layer.append(), isRejected("slots[0][2] must be from 0 to"));
  else
    EXPECT_EQ(layer.append(), READKV_OK);
  EXPECT_TRUE(layer.pages.read() == reference.pages.read());
}

TEST_P(Options, MergeWeighsEachPart) {
  const PlanHandle plan = createPlan(device.get(), createPlanOptions(READKV_KERNEL_MERGE));
  const std::vector<float> ones(size_t{kQueryHeads} * kDim, 1);
  const Tensor<float> one(device.get(), {1, kQueryHeads, 1, kDim}, ones),
      zero(device.get(), {1, kQueryHeads, 1, kDim}), lseOfOne(device.get(), {1, kQueryHeads, 1}),
      lseOfThree(device.get(), {1, kQueryHeads, 1}, std::vector(kQueryHeads, std::log(3.f)));
  size_t bytes = 0;
  checkStatus(
      readkv_plan_workspace_size(plan.get(), READKV_KERNEL_MERGE, 1, 1, 0, nullptr, &bytes));
  const Tensor<int8_t> workspace(device.get(), {static_cast<int64_t>(bytes)});
  const readkv_execution execution{workspace.data, bytes, nullptr};
  const readkv_attention first{one, lseOfOne}, second{zero, lseOfThree}, noLse{zero, {}};
  EXPECT_THAT(readkv_merge(plan.get(), &first, &noLse, &first, &execution),
              isRejected("second_lse must have shape [1, 4, 1]"));
  checkStatus(readkv_merge(plan.get(), &first, &second, &first, &execution));
  EXPECT_THAT(one.read(), Each(FloatNear(0.25, 1e-5)));
  EXPECT_THAT(lseOfOne.read(), Each(FloatNear(std::log(4.f), 1e-5)));
}

TEST_P(Options, WindowLimitsWorkspace) {
  options.budget = READKV_BUDGET_HEAD;
  Layer layer(device.get(), 1, 4200, options);
  const size_t fullBytes = layer.computeWorkspaceSize(READKV_KERNEL_ATTEND);
  layer.attendOptions.window = 200; // Across the boundary at 4096.
  layer.execution.workspace_bytes = layer.computeWorkspaceSize(READKV_KERNEL_ATTEND);
  EXPECT_LT(layer.execution.workspace_bytes, fullBytes);
  EXPECT_EQ(countVisibleTokens(layer), std::vector{200L});
}

TEST(PackedChunks, GiveIdenticalResultsInLessWorkspace) {
  constexpr int64_t kBatch = 8, kMaxLength = 8200;
  const DeviceHandle gpu = openDevice("cuda");
  readkv_plan_options options = createPlanOptions(READKV_KERNEL_APPEND | READKV_KERNEL_ATTEND);
  options.budget = READKV_BUDGET_HEAD;
  Layer layer(gpu.get(), kBatch, 30, options);
  checkStatus(layer.append());
  // Each sequence repeats its one page.
  layer.tableWidth = layer.table.sizes[1] =
      kMaxLength / readkv_plan_page_tokens(layer.plan.get()) + 1;
  layer.table.strides[1] = 0;
  layer.lengths.write({30, kMaxLength, 0, 1100, 1, 2, 3, 4});
  layer.attendOptions.value_bits = 2;

  struct AttendResult {
    size_t bytes;
    int launches;
    bool packed;
    std::vector<float> output;
  };
  const auto attend = [&] {
    const size_t bytes = layer.computeWorkspaceSize(READKV_KERNEL_ATTEND);
    const Tensor<int8_t> workspace(gpu.get(), {static_cast<int64_t>(bytes)});
    layer.execution = {workspace.data, bytes, nullptr};
    layer.output.write(std::vector<float>(kBatch * kQueryHeads * kDim, 7));
    const Json counters = collectStatistics([&] { checkStatus(layer.attend()); });
    return AttendResult{bytes, counters.at("launches"),
                        counters.at("kernels").contains("attend_index"), layer.output.read()};
  };
  const AttendResult dense = attend();
  layer.attendOptions.total_tokens = kMaxLength + 1140;
  const AttendResult singleChunk = attend();
  EXPECT_TRUE(singleChunk.packed);
  EXPECT_LT(singleChunk.bytes, dense.bytes);
  EXPECT_EQ(singleChunk.output, dense.output);

  options.workspace_limit = singleChunk.bytes / 2;
  layer.plan = createPlan(gpu.get(), options);
  const AttendResult chunked = attend();
  EXPECT_TRUE(chunked.packed);
  EXPECT_GT(chunked.launches, singleChunk.launches);
  EXPECT_EQ(chunked.output, dense.output);

  // Each sequence is within total_tokens, but their sum exceeds it.
  layer.lengths.write({kMaxLength, kMaxLength, kMaxLength, 0, 0, 0, 0, 0});
  const std::vector<float> exceeded = attend().output;
  EXPECT_FALSE(std::isnan(exceeded[0]));
  EXPECT_TRUE(std::isnan(exceeded[3 * kQueryHeads * kDim - 1]));
}
