// Profile files, their reading policy, and the default rotation.
#include "Layer.h"

namespace {

using ProfileFileHandle =
    std::unique_ptr<readkv_profile_file, HandleDeleter<readkv_profile_file_close>>;
using testing::ElementsAre;
using testing::FieldsAre;

constexpr readkv_bit_pair kEightBits = {8, 8};
constexpr readkv_bit_pair kCompact = {READKV_COMPACT_KEY_BITS, READKV_COMPACT_VALUE_BITS};

std::string getModelFixturePath(int version) {
  return READKV_FIXTURE_DIRECTORY "/model-profile-v" + std::to_string(version) + ".safetensors";
}

ProfileFileHandle openProfileFile(const std::string &path) {
  readkv_profile_file *file = nullptr;
  checkStatus(readkv_profile_file_open(path.c_str(), &file));
  return ProfileFileHandle(file);
}

readkv_status tryParseProfile(const std::string &content) {
  readkv_profile_file *file = nullptr;
  const readkv_status status = readkv_profile_file_parse(content.data(), content.size(), &file);
  EXPECT_EQ(file != nullptr, status == READKV_OK);
  readkv_profile_file_close(file);
  return status;
}

std::string prependSize(const std::string &header) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char *>(&size), sizeof size) + header;
}

/// A file of a model with 3 layers, of which only layer 1 has keys.
std::string serializeProfile(const ProfileData &profile, const std::string &layerSettings) {
  Json header = {{"__metadata__",
                  {{"format", "readkv-profile"},
                   {"format_version", "2"},
                   {"model", R"({"layers": 3})"},
                   {"layers", R"({"1": )" + layerSettings + "}"}}}};
  std::string data;
  const auto addTensor = [&](const std::string &name, const std::vector<float> &elements,
                             const std::vector<int> &shape) {
    const size_t start = data.size();
    data.append(reinterpret_cast<const char *>(elements.data()), elements.size() * sizeof(float));
    header["layers.1." + name] = {
        {"dtype", "F32"}, {"shape", shape}, {"data_offsets", {start, data.size()}}};
  };
  addTensor("key_mean", profile.keyMean, {kKvHeads, kDim});
  addTensor("key_basis", profile.keyBasis, {kKvHeads, kDim, kDim});
  addTensor("value_mean", profile.valueMean, {kKvHeads, kDim});
  addTensor("value_basis", profile.valueBasis, {kKvHeads, kDim, kDim});
  const std::string content = prependSize(header.dump()) + data;
  char checksum[READKV_CHECKSUM_SIZE];
  checkStatus(readkv_profile_file_compute_checksum(content.data(), content.size(), checksum));
  header["__metadata__"]["sha256"] = checksum;
  return prependSize(header.dump()) + data;
}

readkv_bit_pair getRates(const ProfileFileHandle &file, int32_t layer, double readBits,
                         readkv_bit_pair storedBits) {
  readkv_bit_pair rates{};
  checkStatus(readkv_profile_file_get_rates(file.get(), layer, readBits, storedBits, &rates));
  return rates;
}

} // namespace

TEST(ProfileFile, EveryFormatVersionGivesItsTensorsAndPolicy) {
  for (const int version : {1, 2}) {
    SCOPED_TRACE(version);
    const ProfileFileHandle file = openProfileFile(getModelFixturePath(version));
    const readkv_bit_pair storedBits = version == 1 ? kEightBits : kCompact;
    EXPECT_EQ(readkv_profile_file_get_layer_count(file.get()), 2);
    EXPECT_EQ(readkv_profile_file_get_recent(file.get()), 16);
    EXPECT_THAT(getRates(file, 0, 2, storedBits), FieldsAre(3, 1));
    EXPECT_THAT(getRates(file, 1, 2, storedBits), FieldsAre(2.5, 1.5));
    EXPECT_THAT(getRates(file, 1, 2, {6, 6}), FieldsAre(2.75, 1.25)) << "key_lead is 0.75";
    EXPECT_FALSE(readkv_profile_file_is_sensitive(file.get(), 0, 1));
    EXPECT_TRUE(readkv_profile_file_is_sensitive(file.get(), 1, 5));
    EXPECT_FALSE(readkv_profile_file_is_sensitive(file.get(), 1, 6));
    EXPECT_EQ(Json::parse(readkv_profile_file_get_metadata(file.get())).at("format_version"),
              std::to_string(version));

    readkv_profile_options options;
    readkv_profile_options_init(&options, sizeof options);
    checkStatus(readkv_profile_file_get_layer(file.get(), 1, &options));
    ASSERT_THAT((std::array{options.kv_heads, options.key_dim, options.value_dim}),
                ElementsAre(1, 2, 1));
    EXPECT_THAT(std::vector(options.key_mean, options.key_mean + 2), ElementsAre(1, 2));
    EXPECT_THAT(std::vector(options.key_basis, options.key_basis + 4), ElementsAre(1, 2, 3, 4));
    EXPECT_EQ(*options.value_mean, -1);
    EXPECT_EQ(*options.value_basis, 0.5);
    EXPECT_EQ(options.fitted_bits.key, version == 1 ? 0 : kCompact.key);
  }
}

TEST(ProfileFile, RejectsTruncationAndBitErrors) {
  const std::string content = readText(getModelFixturePath(2));
  ASSERT_EQ(tryParseProfile(content), READKV_OK);
  EXPECT_THAT(tryParseProfile(content + "x"), isRejected("1 bytes after its last tensor"));
  for (size_t index = 0; index < content.size(); ++index) {
    ASSERT_EQ(tryParseProfile(content.substr(0, index)), READKV_INVALID_ARGUMENT) << index;
    std::string damaged = content;
    damaged[index] ^= 4;
    ASSERT_EQ(tryParseProfile(damaged), READKV_INVALID_ARGUMENT) << index;
  }
}

TEST(ProfileFile, RejectsInvalidSettings) {
  const ProfileData data;
  const std::pair<std::string, const char *> cases[] = {
      {"{}", "'token_scales' not found"},
      {R"({"token_scales": true, "stored_bits": [9, 8]})", "stored_bits must be integers"},
      {R"({"token_scales": true, "logit_noise": -1})", "logit_noise must be from 0"},
      {R"({"token_scales": true, "splits": [{"stored_bits": [4, 4], "rates": [5, 3]}]})",
       "the key rate must be from 0 to 4"},
      {std::string(100, '[') + std::string(100, ']'), "must not nest deeper"}};
  for (const auto &[settings, message] : cases)
    EXPECT_THAT(tryParseProfile(serializeProfile(data, settings)), isRejected(message));
}

TEST(ProfileFile, ErrorsNameTheFile) {
  const TemporaryDirectory directory;
  const DeviceHandle device = openDevice("cpu");
  const std::string path = directory.path / "profile";
  readkv_profile *profile = nullptr;
  EXPECT_THAT(readkv_profile_load(device.get(), path.c_str(), 0, &profile), isUnavailable(path));
  writeText(path, "not a profile");
  EXPECT_THAT(readkv_profile_load(device.get(), path.c_str(), 0, &profile),
              isRejected(path + ": expected a safetensors file"));
  writeText(path, serializeProfile(ProfileData(), R"({"token_scales": true})"));
  EXPECT_THAT(readkv_profile_load(device.get(), path.c_str(), 0, &profile),
              isRejected(path + ": layer must be one of [1]"));
  EXPECT_EQ(profile, nullptr);

  const ProfileFileHandle file = openProfileFile(path);
  EXPECT_EQ(readkv_profile_file_get_layer_count(file.get()), 3);
  for (const int32_t layer : {-1, 0, 1, 2, 3})
    EXPECT_EQ(readkv_profile_file_has_layer(file.get(), layer), layer == 1);
}

using ProfileSource = DeviceParameterizedTest;
INSTANTIATE_FOR_EACH_DEVICE(ProfileSource);

TEST_P(ProfileSource, ALoadedProfileGivesTheResultsOfItsArrays) {
  const TemporaryDirectory directory;
  const std::string path = directory.path / "profile";
  writeText(path, serializeProfile(ProfileData(), R"({"token_scales": true})"));
  Layer layer(device.get(), 1, 20);
  const std::vector<float> expected = layer.run();
  readkv_profile *profile = nullptr;
  checkStatus(readkv_profile_load(device.get(), path.c_str(), 1, &profile));
  layer.profile.reset(profile);
  EXPECT_EQ(layer.run(), expected);
}

TEST_P(ProfileSource, TheRotationGivesAccurateAttention) {
  Layer layer(device.get(), 1, 20);
  readkv_profile *profile = nullptr;
  EXPECT_THAT(readkv_profile_create_rotation(device.get(), kKvHeads, -1, kDim, 0, &profile),
              isRejected("key_dim must be from 1"));
  checkStatus(readkv_profile_create_rotation(device.get(), kKvHeads, kDim, kDim, 0, &profile));
  layer.profile.reset(profile);
  EXPECT_LT(computeRelativeError(layer.run(), layer.computeExactOutput()), 0.02);
}

TEST(FittedBits, AppendRejectsStorageWithFewerKeyBits) {
  const DeviceHandle device = openDevice("cpu");
  readkv_plan_options options = createPlanOptions(READKV_KERNEL_APPEND);
  options.key_stored_bits = 4;
  const PlanHandle plan = createPlan(device.get(), options);
  Layer layer(device.get(), 1, 20);
  ProfileData data;
  data.options.fitted_bits = kEightBits;
  checkStatus(data.create(device.get(), layer.profile));
  EXPECT_EQ(layer.append(), READKV_OK);
  const readkv_cache cache = layer.getCacheView();
  EXPECT_THAT(
      readkv_append(plan.get(), &cache, &layer.keys, &layer.values, nullptr, &layer.execution),
      isRejected("fitted for stored_bits=(4, 8), got one fitted for (8, 8)"));
}

TEST(FittedBits, CompactStorageNeedsACompactFit) {
  EXPECT_EQ(readkv_check_fitted_bits(kCompact, kCompact), READKV_OK);
  EXPECT_EQ(readkv_check_fitted_bits(kCompact, kEightBits), READKV_OK);
  EXPECT_EQ(readkv_check_fitted_bits({}, {2, 2}), READKV_OK);
  EXPECT_THAT(readkv_check_fitted_bits(kCompact, {6, 6}), isRejected(R"(fitted for "compact")"));
  EXPECT_THAT(readkv_check_fitted_bits({}, kCompact), isRejected("records no stored_bits"));
}

TEST(Rates, OneRateIsSplitWithinTheStoredBits) {
  readkv_bit_pair rates{};
  checkStatus(readkv_split_rate(2, kEightBits, nullptr, &rates));
  EXPECT_THAT(rates, FieldsAre(3, 1));
  checkStatus(readkv_split_rate(2, {2, 8}, nullptr, &rates));
  EXPECT_THAT(rates, FieldsAre(2, 2));
  EXPECT_THAT(readkv_split_rate(9, kEightBits, nullptr, &rates),
              isRejected("read_bits must be from 0 to 8, but is 9"));
}
