// Opening devices, their memory, profiles and the description of the installation.
#include "Layer.h"

#include <cmath>
#include <thread>

using testing::ElementsAre;

TEST(Device, NamesAreChecked) {
  EXPECT_STREQ(readkv_device_name(openDevice("cpu").get()), "cpu");
  EXPECT_STREQ(readkv_device_name(openDevice("cuda").get()), "cuda:0");
  EXPECT_STREQ(readkv_device_name(openDevice("cuda:0").get()), "cuda:0");
  for (const char *name : {"", "gpu", "cpu:0", "cuda:", "cuda:-1", "cuda:0x", "cuda:99999999999"})
    EXPECT_THAT(tryOpenDevice(name), isRejected(R"(must be "cpu", "cuda" or "cuda:N")")) << name;
  EXPECT_THAT(tryOpenDevice(nullptr), isRejected("name must not be null"));
  EXPECT_THAT(tryOpenDevice("cuda:1"), isUnavailable("the number of visible GPUs is 1"));
}

TEST(Device, ThreadCountIsChecked) {
  EXPECT_THAT(tryOpenDevice("cpu", createDeviceOptions(-1)), isRejected("threads must be from 0"));
  for (const char *text : {"0", "-2", "two", "2x", "100000"}) {
    const ScopedEnvironmentVariable threads("READKV_NUM_THREADS", text);
    EXPECT_THAT(tryOpenDevice("cpu"), isRejected("READKV_NUM_THREADS must be a number")) << text;
  }
}

TEST(Device, RejectsOptionsOfInvalidSizeWithoutOverrun) {
  readkv_device_options options = createDeviceOptions();
  options.parallel_for_user = &options;
  readkv_device_options_init(&options, offsetof(readkv_device_options, parallel_for_user));
  EXPECT_EQ(options.parallel_for_user, &options);
  EXPECT_THAT(tryOpenDevice("cpu", options), isRejected("options.size must be"));
}

TEST(Device, EachThreadHasItsOwnMessage) {
  const readkv_status status = tryOpenDevice("first");
  std::thread([] { EXPECT_THAT(tryOpenDevice("second"), isRejected("second")); }).join();
  EXPECT_THAT(status, isRejected("first"));
}

TEST(Device, AlignsLargeHostAllocationsToHugePages) {
  const DeviceHandle cpu = openDevice("cpu");
  const Tensor<int8_t> large(cpu.get(), {3 << 20});
  EXPECT_EQ(reinterpret_cast<uintptr_t>(large.data) % (2 << 20), 0u);
}

TEST(Info, DescribesTheInstallation) {
  const ScopedEnvironmentVariable threads("READKV_NUM_THREADS", "3");
  const Json info = getInstallationInfo();
  EXPECT_EQ(info.at("version"), readkv_version());
  EXPECT_EQ(info.at("cpu").at("threads"), 3);
  EXPECT_EQ(std::ranges::count(info.at("cpu").at("features"), "avx2") != 0,
            __builtin_cpu_supports("avx2"));
  EXPECT_EQ(info.at("cuda").at("devices").at(0).at("target"), "sm_90");
  EXPECT_FALSE(info.at("compiler").contains("error")) << info.at("compiler");
}

using Memory = DeviceParameterizedTest;
INSTANTIATE_FOR_EACH_DEVICE(Memory);

TEST_P(Memory, IsCopiedAndZeroed) {
  const Tensor<int32_t> source(device.get(), {3}, {1, 2, 3});
  const Tensor<int32_t> target(device.get(), {3});
  checkStatus(
      readkv_copy(device.get(), target.data, source.data, 12, READKV_DEVICE_TO_DEVICE, nullptr));
  checkStatus(readkv_zero(device.get(), target.data, 4, nullptr));
  EXPECT_THAT(target.read(), ElementsAre(0, 2, 3));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(target.data) % 256, 0u);
}

TEST_P(Memory, OfZeroBytesIsNull) {
  void *memory = this;
  checkStatus(readkv_allocate(device.get(), 0, &memory));
  EXPECT_EQ(memory, nullptr);
  EXPECT_EQ(readkv_zero(device.get(), nullptr, 0, nullptr), READKV_OK);
  EXPECT_EQ(readkv_free(device.get(), nullptr), READKV_OK);
  EXPECT_THAT(readkv_zero(device.get(), nullptr, 1, nullptr), isRejected("must not be null"));
}

TEST_P(Memory, ReportsOutOfMemory) {
  void *memory = nullptr;
  EXPECT_THAT(readkv_allocate(device.get(), size_t{1} << 60, &memory),
              FailsWith(READKV_OUT_OF_MEMORY, "memory"));
}

class Profiles : public testing::Test {
protected:
  readkv_status create() { return data.create(cpu.get(), profile); }
  float &getHead1KeyBasisEntry(int row, int column) {
    return data.keyBasis[(kDim + row) * kDim + column];
  }

  DeviceHandle cpu = openDevice("cpu");
  ProfileData data;
  ProfileHandle profile;
};

TEST_F(Profiles, MustBeFinite) {
  data.valueMean[kDim] = INFINITY;
  EXPECT_THAT(create(), isRejected("value_mean must be finite, but holds inf for head 1"));
  data.keyBasis[0] = NAN;
  EXPECT_THAT(create(), isRejected("key_basis must be finite, but holds nan for head 0"));
}

TEST_F(Profiles, MustBeComplete) {
  data.options.value_basis = nullptr;
  EXPECT_THAT(create(), isRejected("value_basis must not be null"));
  data.options.key_dim = 0;
  EXPECT_THAT(create(), isRejected("key_dim must be from 1"));
}

TEST_F(Profiles, RejectNumericallySingularBasis) {
  for (int row = 0; row < kDim; ++row)
    getHead1KeyBasisEntry(row, 0) =
        0.3f * getHead1KeyBasisEntry(row, 1) + 0.7f * getHead1KeyBasisEntry(row, 2);
  EXPECT_THAT(create(), isRejected("key_basis must be invertible, but that of head 1"));
}

TEST_F(Profiles, RejectZeroColumn) {
  for (int row = 0; row < kDim; ++row)
    getHead1KeyBasisEntry(row, 5) = 0;
  EXPECT_THAT(create(), isRejected("must be invertible"));
}

TEST_F(Profiles, AcceptBadlyScaledChannels) {
  for (int row = 0; row < kDim; ++row) {
    getHead1KeyBasisEntry(row, 0) *= 1e-12f;
    getHead1KeyBasisEntry(row, 1) *= 1e12f;
  }
  EXPECT_EQ(create(), READKV_OK);
}
