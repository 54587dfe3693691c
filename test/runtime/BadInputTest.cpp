// Invalid arguments get a message with the expected and actual values, and change nothing.
#include "Layer.h"

#include <cmath>

namespace {

struct InvalidInput {
  std::function<void(Layer &)> mutate;
  const char *message;
};

void expectRejections(readkv_device *device, const std::function<readkv_status(Layer &)> &call,
                      std::initializer_list<InvalidInput> inputs) {
  for (const InvalidInput &input : inputs) {
    Layer layer(device, 2, 5);
    input.mutate(layer);
    const auto readOutputs = [&] {
      return std::tuple(layer.pages.read(), layer.output.read(), layer.keys.read());
    };
    const auto before = readOutputs();
    EXPECT_THAT(call(layer), isRejected(input.message));
    EXPECT_TRUE(readOutputs() == before) << input.message;
  }
}

void advanceAddress(void *&address, int bytes) { address = static_cast<char *>(address) + bytes; }

} // namespace

using BadInput = DeviceParameterizedTest;
INSTANTIATE_FOR_EACH_DEVICE(BadInput);

TEST_P(BadInput, CacheArrays) {
  expectRejections(
      device.get(), &Layer::append,
      {{[](Layer &l) { l.profile.reset(); }, "cache.profile must not be null"},
       {[](Layer &l) { l.pages.sizes[0] = 0; }, "the number of pages must be from 1"},
       {[](Layer &l) { l.pages.sizes[1] -= 64; }, "pages must have shape [any, "},
       {[](Layer &l) { l.pages.strides[1] = 2; }, "dimension 1 of pages must have stride 1"},
       {[](Layer &l) { l.pages.strides[0] += 32; },
        "stride between pages must be a multiple of 64"},
       {[](Layer &l) { l.pages.strides[0] -= 64; }, "and at least"},
       {[](Layer &l) { advanceAddress(l.pages.data, 32); }, "pages must be aligned to 64 bytes"},
       {[](Layer &l) { l.table.dtype = READKV_I16; }, "page_table must have type i32, but has i16"},
       {[](Layer &l) { l.table.sizes[1] = 0; }, "the width of page_table must be from 1"},
       {[](Layer &l) { l.table.sizes[1] = 1 << 20; }, "the width of page_table must be from 1"},
       {[](Layer &l) { l.lengths.sizes[0] = 1; }, "lengths must have shape [2], but has [1]"},
       {[](Layer &l) { l.starts = l.table; }, "starts must have shape [2], but has rank 2"},
       {[](Layer &l) { l.table.sizes[0] = l.lengths.sizes[0] = READKV_MAX_ROWS + 1; },
        "the batch size must be from 0 to 65536, but is 65537"}});
}

TEST_P(BadInput, AppendArguments) {
  expectRejections(
      device.get(), &Layer::append,
      {{[](Layer &l) { l.plan.reset(); }, "plan must not be null"},
       {[](Layer &l) { l.keys.sizes[3] = 32; },
        "keys must have shape [2, 2, any, 64], but has [2, 2, 5, 32]"},
       {[](Layer &l) { l.keys.sizes[2] = -1; }, "but has [2, 2, -1, 64]"},
       {[](Layer &l) { l.keys.sizes[2] = 1 << 21; }, "keys may hold at most 1048576 tokens"},
       {[](Layer &l) { l.values.sizes[2] = 4; }, "values must have shape [2, 2, 5, 64]"},
       {[](Layer &l) { l.appendOptions.slots = l.table; }, "slots must be omitted"},
       {[](Layer &l) { l.appendOptions.cos = l.keys; }, "created without the option rope"},
       {[](Layer &l) { l.appendOptions.counts = l.table; }, "counts must have shape [2]"},
       {[](Layer &l) { l.keys.rank = 99; }, "but has rank 99"},
       {[](Layer &l) { l.keys.dtype = READKV_BF16; }, "keys must have type f32, but has bf16"},
       {[](Layer &l) { l.keys.data = nullptr; }, "keys has elements, but its address is null"},
       {[](Layer &l) { advanceAddress(l.values.data, 2); }, "values must be aligned to 4 bytes"}});
}

TEST_P(BadInput, AttendArguments) {
  expectRejections(
      device.get(), &Layer::attend,
      {{[](Layer &l) { l.queries.sizes[1] = 2; }, "queries must have shape [2, 4, any, 64]"},
       {[](Layer &l) { l.output.sizes[2] = 2; }, "output must have shape [2, 4, 1, 64]"},
       {[](Layer &l) { l.output.strides[1] = 0; }, "dimension 1 must not have stride 0"},
       {[](Layer &l) { l.attendOptions.size = 0; }, "options.size must be"},
       {[](Layer &l) { l.attendOptions.key_bits = 8.5; },
        "key_bits must be from 0 to 8, but is 8.5"},
       {[](Layer &l) { l.attendOptions.value_bits = -1; }, "value_bits must be from 0 to 8"},
       {[](Layer &l) { l.attendOptions.value_bits = NAN; }, "but is nan"},
       {[](Layer &l) { l.attendOptions.scale = INFINITY; }, "scale must be finite"},
       {[](Layer &l) { l.attendOptions.softcap = -1; }, "softcap must be finite and positive"},
       {[](Layer &l) { l.attendOptions.window = -1; }, "window must be positive"},
       {[](Layer &l) { l.attendOptions.recent = 65; }, "recent must be from 0 to 64"},
       {[](Layer &l) { l.attendOptions.non_causal = 2; }, "non_causal must be from 0 to 1"},
       {[](Layer &l) { l.attendOptions.total_tokens = -1; }, "total_tokens must be positive"},
       {[](Layer &l) { l.attendOptions.alibi = l.queries; }, "alibi must have shape [4]"},
       {[](Layer &l) { l.attendOptions.mask = l.queries; }, "mask must be omitted"},
       {[](Layer &l) { l.attendOptions.query_starts = l.lengths; },
        "query_starts must have shape [3]"},
       {[](Layer &l) { l.attendOptions.bits_read = l.output; },
        "bits_read must have shape [2, 1, 2, 2]"},
       {[](Layer &l) { l.attendOptions.sinks = l.queries; }, "sinks must have shape [4]"},
       {[](Layer &l) { l.attendOptions.lse = l.output; }, "lse must have shape [2, 4, 1]"},
       {[](Layer &l) { l.attendOptions.key_depths = l.output; },
        "key_depths must have shape [2, 1, 2, 64]"},
       {[](Layer &l) { l.attendOptions.value_depths = l.output; },
        "value_depths must have shape [2, 1, 2, any]"}});
}

TEST_P(BadInput, DequantizeArguments) {
  expectRejections(device.get(), [](Layer &l) { return l.dequantize(9); },
                   {{[](Layer &) {}, "bits must be from 0 to 8, but is 9"},
                    {[](Layer &l) { l.keys.dtype = READKV_F16; }, "keys must have type f32"}});
}

TEST_P(BadInput, Workspace) {
  expectRejections(device.get(), &Layer::attend,
                   {{[](Layer &l) {
                       l.execution.workspace_bytes =
                           l.computeWorkspaceSize(READKV_KERNEL_ATTEND) - 1;
                     },
                     "attend needs a workspace of"},
                    {[](Layer &l) { l.execution.workspace = nullptr; }, "but was given 0"},
                    {[](Layer &l) { advanceAddress(l.execution.workspace, 64); },
                     "must be aligned to 128 bytes"}});
}

TEST_P(BadInput, PlanOptions) {
  EXPECT_THAT(tryCreatePlan(nullptr), isRejected("device must not be null"));
  EXPECT_THAT(tryCreatePlan(device.get(), createPlanOptions(0)),
              isRejected("kernels must be a non-empty"));
  EXPECT_THAT(tryCreatePlan(device.get(), createPlanOptions(16)),
              isRejected("kernels must be a non-empty"));
  readkv_plan_options options = createPlanOptions();
  options.dtype = READKV_I8;
  EXPECT_THAT(tryCreatePlan(device.get(), options), isRejected("dtype must be READKV_F32"));
  options = createPlanOptions();
  options.pooled = 2;
  EXPECT_THAT(tryCreatePlan(device.get(), options),
              isRejected("pooled must be from 0 to 1, but is 2"));
  options.pooled = 1;
  options.reader = READKV_READER_FULL;
  EXPECT_THAT(tryCreatePlan(device.get(), options), FailsWith(READKV_COMPILE_ERROR, "full reader"));
}

TEST_P(BadInput, WorkItemCountOverflow) {
  const PlanHandle plan = createPlan(device.get());
  size_t bytes = 0;
  EXPECT_THAT(readkv_plan_workspace_size(plan.get(), READKV_KERNEL_ATTEND, READKV_MAX_ROWS,
                                         READKV_MAX_TOKENS, 1, nullptr, &bytes),
              isRejected("takes at most 2147483647 work items"));
}

TEST_P(BadInput, ProfileMismatch) {
  Layer layer(device.get(), 1, 5);
  ProfileData smaller;
  smaller.options.kv_heads = 1;
  checkStatus(smaller.create(device.get(), layer.profile));
  EXPECT_THAT(layer.append(), isRejected("of (2, 64, 64), but has (1, 64, 64)"));

  const DeviceHandle other = openDevice(GetParam() == std::string("cpu") ? "cuda" : "cpu");
  checkStatus(ProfileData().create(other.get(), layer.profile));
  EXPECT_THAT(layer.append(), isRejected("the profile must be on the device and context"));
}

TEST(BadIndices, AreRejectedOnCpu) {
  const DeviceHandle cpu = openDevice("cpu");
  const Tensor<int32_t> outOfRange(cpu.get(), {2}, {5, 6}), decreasing(cpu.get(), {3}, {0, 1, 0});
  const std::function<readkv_status(Layer &)> calls[] = {&Layer::append, &Layer::attend,
                                                         [](Layer &l) { return l.dequantize(8); }};
  for (const auto &call : calls)
    expectRejections(
        cpu.get(), call,
        {{[](Layer &l) { l.lengths.write({5, -1}); }, "lengths[1] must be from 0 to"},
         {[](Layer &l) { l.lengths.write({5, 100000}); }, "that page_table covers, but is 100000"},
         {[](Layer &l) { l.table.write({0, 2}); },
          "page_table[1][0] must be from 0 to 1, but is 2"},
         {[&](Layer &l) { l.starts = outOfRange; },
          "starts[1] must be from 0 to the length 5, but is 6"},
         {[](Layer &l) { l.table.write({0, -1}); }, "but is -1"}});
  expectRejections(
      cpu.get(), calls[0],
      {{[](Layer &l) { l.lengths.write({5, 4}); },
        "lengths[1] must include the 5 new tokens, or be 0 to skip the sequence, but is 4"},
       {[&](Layer &l) { l.appendOptions.counts = outOfRange; },
        "counts[1] must be from 0 to the 5 tokens of keys, but is 6"}});
  expectRejections(cpu.get(), calls[1],
                   {{[](Layer &l) { l.attendOptions.total_tokens = 9; },
                     "at least the 10 tokens that the queries see, but is 9"},
                    {[&](Layer &l) {
                       l.attendOptions.query_starts = decreasing;
                       l.queries.sizes[0] = l.output.sizes[0] = 1;
                     },
                     "query_starts[2] must be from 1 to the 1 queries, but is 0"}});
  expectRejections(cpu.get(), calls[2],
                   {{[](Layer &l) { l.keys.sizes[2] = l.values.sizes[2] = 4; },
                     "dimension 2 of keys must be at least 5, but is 4"}});
}

TEST(BadIndices, GiveNanForTheirSequenceOnGpu) {
  const DeviceHandle gpu = openDevice("cuda");
  Layer layer(gpu.get(), 3, 5);
  const std::vector<float> valid = layer.run();
  layer.table.write({2, 3, 0});
  layer.lengths.write({5, 5, 100000});
  const std::vector<float> output = layer.run();
  const auto secondSequence = output.begin() + kQueryHeads * kDim;
  EXPECT_TRUE(std::equal(output.begin(), secondSequence, valid.begin()));
  EXPECT_THAT(std::vector(secondSequence, output.end()), testing::Each(testing::IsNan()));
}
