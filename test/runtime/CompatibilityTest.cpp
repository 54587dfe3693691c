// Compatibility with programs that were built against another version of readkv.h.
#include "Layer.h"

#include <cstring>

namespace {

/// The leading `size` bytes of `options` in an allocation of that size, as an earlier header
/// declares the struct. AddressSanitizer reports any access beyond them.
template <class Struct>
class OlderStruct {
public:
  OlderStruct(Struct options, size_t size) : bytes(size) {
    options.size = size;
    std::memcpy(bytes.data(), &options, size);
  }
  Struct *get() { return reinterpret_cast<Struct *>(bytes.data()); }

private:
  std::vector<std::byte> bytes;
};

} // namespace

TEST(Compatibility, TheVersionMacrosMatchTheLibrary) {
  static_assert(READKV_VERSION_NUMBER >= READKV_MAKE_VERSION(0, 2, 0));
  EXPECT_EQ(readkv_version(), std::to_string(READKV_VERSION_MAJOR) + "." +
                                  std::to_string(READKV_VERSION_MINOR) + "." +
                                  std::to_string(READKV_VERSION_PATCH));
}

TEST(Compatibility, TheStructsOfRelease020GetDefaultsForLaterFields) {
  static_assert(offsetof(readkv_profile_options, fitted_bits) == 56);
  static_assert(offsetof(readkv_plan_options, code) == 80);
  static_assert(offsetof(readkv_attend_options, tolerance) == 952);
  const DeviceHandle device = openDevice("cpu");
  Layer layer(device.get(), 1, 20);
  layer.attendOptions.key_bits = 3;
  const std::vector<float> expected = layer.run();

  readkv_plan *plan = nullptr;
  checkStatus(readkv_plan_create(device.get(), OlderStruct(createPlanOptions(), 80).get(), &plan));
  layer.plan.reset(plan);
  const ProfileData data;
  readkv_profile *profile = nullptr;
  checkStatus(readkv_profile_create(device.get(), OlderStruct(data.options, 56).get(), &profile));
  layer.profile.reset(profile);
  layer.output.write(std::vector<float>(expected.size()));
  const readkv_cache cache = layer.getCacheView();
  checkStatus(readkv_append(plan, &cache, &layer.keys, &layer.values,
                            OlderStruct(layer.appendOptions, 464).get(), &layer.execution));
  checkStatus(readkv_attend(plan, &cache, &layer.queries, &layer.output,
                            OlderStruct(layer.attendOptions, 952).get(), &layer.execution));
  EXPECT_EQ(layer.output.read(), expected);
}

TEST(Compatibility, FieldsBeyondTheSizeAreNeitherReadNorWritten) {
  const DeviceHandle device = openDevice("cpu");
  readkv_plan_options options = createPlanOptions();
  options.compact = -1;
  options.size = offsetof(readkv_plan_options, compact);
  EXPECT_EQ(tryCreatePlan(device.get(), options), READKV_OK);
  readkv_plan_options_init(&options, offsetof(readkv_plan_options, compact));
  EXPECT_EQ(options.compact, -1);
}

TEST(Compatibility, RejectsStructFromLaterHeader) {
  readkv_device_options options = createDeviceOptions();
  options.size += 8;
  EXPECT_THAT(tryOpenDevice("cpu", options), isRejected("no older than the program's readkv.h"));
}

using CodeConstants = DeviceParameterizedTest;
INSTANTIATE_FOR_EACH_DEVICE(CodeConstants);

TEST_P(CodeConstants, PageTokensMatchTheCompilersLayout) {
  int64_t pageTokens = 0;
  readkv_plan_options options = createPlanOptions(READKV_KERNEL_DEQUANTIZE);
  for (const readkv_code code : {READKV_CODE_UNIFORM, READKV_CODE_LLOYD}) {
    options.code = code;
    checkStatus(readkv_code_get_page_tokens(code, GetParam(), &pageTokens));
    EXPECT_EQ(pageTokens, readkv_plan_page_tokens(createPlan(device.get(), options).get()));
  }
  EXPECT_THAT(readkv_code_get_page_tokens(READKV_CODE_AUTO, GetParam(), &pageTokens),
              isRejected("code must be from 1 to 2"));
  EXPECT_THAT(readkv_code_get_page_tokens(READKV_CODE_LLOYD, "tpu", &pageTokens),
              isRejected("device_kind must be"));
}

TEST(Codes, AutoSelectsTheUniformCodeWhereItIsSupported) {
  const auto resolve = [](readkv_bit_pair storedBits, bool tokenScales) {
    readkv_code code = READKV_CODE_AUTO;
    checkStatus(readkv_resolve_code(READKV_CODE_AUTO, storedBits, tokenScales, &code));
    return code;
  };
  EXPECT_EQ(resolve({6, 2}, true), READKV_CODE_UNIFORM);
  EXPECT_EQ(resolve({READKV_COMPACT_KEY_BITS, READKV_COMPACT_VALUE_BITS}, true),
            READKV_CODE_UNIFORM);
  EXPECT_EQ(resolve({8, 3}, true), READKV_CODE_LLOYD);
  EXPECT_EQ(resolve({8, 8}, false), READKV_CODE_LLOYD);
  readkv_code code = READKV_CODE_AUTO;
  EXPECT_THAT(readkv_resolve_code(READKV_CODE_UNIFORM, {7, 8}, 1, &code),
              isRejected("even numbers"));
  EXPECT_THAT(readkv_resolve_code(READKV_CODE_AUTO, {9, 8}, 1, &code), isRejected("from 1 to 8"));
}

TEST(Codes, CompactKeyChannelsHaveDecreasingWidths) {
  readkv_plan_options options = createPlanOptions(READKV_KERNEL_DEQUANTIZE);
  options.compact = 1;
  const PlanHandle plan = createPlan(openDevice("cpu").get(), options);
  for (const auto &[channel, bits] :
       {std::pair{-1, 0}, {0, 8}, {7, 8}, {8, 6}, {31, 6}, {32, 4}, {63, 4}, {64, 0}})
    EXPECT_EQ(readkv_plan_get_key_channel_bits(plan.get(), channel), bits) << channel;
}
