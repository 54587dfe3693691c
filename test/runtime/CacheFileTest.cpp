// Cache files, archives and portable blocks.
#include "TestCache.h"

#include <cerrno>

namespace {

using ArchiveHandle = std::unique_ptr<readkv_archive, HandleDeleter<readkv_archive_destroy>>;

constexpr const char *kCacheFixture = READKV_FIXTURE_DIRECTORY "/cache-v1-compact.safetensors";

class CacheFile : public testing::Test {
protected:
  DeviceHandle cpu = openDevice("cpu");
  TestCache cache{cpu.get()};
  TemporaryDirectory directory;
  fs::path path = directory.path / "cache";
};

} // namespace

TEST_F(CacheFile, Version1FromPythonLoadsAndIsSavedWithTheSameTensors) {
  checkStatus(cache.load(kCacheFixture));
  EXPECT_THAT(cache.getLengths(), testing::ElementsAre(137, 17));
  checkStatus(readkv_managed_cache_save(cache.get(), path.c_str()));
  const auto readTensorBytes = [](const fs::path &file) {
    const std::string content = readText(file);
    uint64_t headerBytes = 0;
    std::memcpy(&headerBytes, content.data(), sizeof headerBytes);
    const std::string data = content.substr(sizeof headerBytes + headerBytes);
    Json header = Json::parse(content.substr(sizeof headerBytes, headerBytes));
    header.erase("__metadata__");
    std::map<std::string, std::string> tensors;
    for (const auto &[name, entry] : header.items()) {
      const size_t begin = entry["data_offsets"][0], end = entry["data_offsets"][1];
      tensors[name] =
          entry["dtype"].dump() + entry["shape"].dump() + data.substr(begin, end - begin);
    }
    return tensors;
  };
  EXPECT_TRUE(readTensorBytes(path) == readTensorBytes(kCacheFixture));
}

TEST_F(CacheFile, RejectsDamagedAndMissingFiles) {
  EXPECT_THAT(cache.load(path), isUnavailable(path));
  const readkv_status status = cache.load(path);
  const int errorNumber = errno;
  EXPECT_EQ(std::pair(status, errorNumber), std::pair(READKV_UNAVAILABLE, ENOENT));
  EXPECT_THAT(readkv_managed_cache_save(cache.get(), (path / "child").c_str()),
              isUnavailable("No such file"));
  EXPECT_THAT(cache.load(READKV_FIXTURE_DIRECTORY "/profile-v1.safetensors"),
              isRejected("expected the format 'readkv-cache', got 'readkv-profile'"));
  const std::string content = readText(kCacheFixture);
  for (size_t index = 0; index < content.size(); index += index < 1000 ? 7 : 1009) {
    std::string damaged = content;
    damaged[index] ^= 4;
    for (const std::string &invalid : {damaged, content.substr(0, index)}) {
      writeText(path, invalid);
      ASSERT_THAT(cache.load(path), isRejected(path)) << index;
    }
  }
}

TEST_F(CacheFile, ArchiveHoldsACacheBesideOtherTensors) {
  checkStatus(cache.append(generateGaussians(5 * kTokenSize, 1)));
  readkv_archive *archive = nullptr;
  checkStatus(readkv_managed_cache_export(cache.get(), /*include_profile=*/1, &archive));
  const ArchiveHandle exported(archive);
  size_t count = 0;
  const readkv_archive_tensor *first = readkv_archive_get_tensors(archive, &count);
  std::vector<readkv_archive_tensor> tensors(first, first + count);
  const int64_t position = 42;
  tensors.push_back({"engine/position", "I64", 0, nullptr, &position});
  const char *sections = readkv_archive_get_sections(exported.get());
  checkStatus(readkv_archive_create(sections, tensors.data(), tensors.size(), &archive));
  checkStatus(readkv_archive_write(ArchiveHandle(archive).get(), path.c_str(), "engine-state"));

  checkStatus(readkv_archive_open(path.c_str(), "engine-state", &archive));
  const ArchiveHandle opened(archive);
  int64_t savedPosition = 0;
  EXPECT_THAT(readkv_archive_read_tensor(archive, "engine/position", &savedPosition, 4),
              isRejected("8, but is 4"));
  checkStatus(readkv_archive_read_tensor(archive, "engine/position", &savedPosition, 8));
  EXPECT_EQ(savedPosition, position);
  const std::vector<float> expected = cache.dequantize();
  readkv_managed_cache *imported = nullptr;
  EXPECT_THAT(readkv_managed_cache_import(cpu.get(), archive, "other", nullptr, &imported),
              isRejected("no section other"));
  checkStatus(
      readkv_managed_cache_import(cpu.get(), archive, READKV_CACHE_SECTION, nullptr, &imported));
  cache.handle.reset(imported);
  EXPECT_TRUE(cache.dequantize() == expected);

  tensors.push_back(tensors.back());
  EXPECT_THAT(readkv_archive_create(sections, tensors.data(), tensors.size(), &archive),
              isRejected("engine/position is repeated"));
  EXPECT_THAT(readkv_archive_create("[]", nullptr, 0, &archive),
              isRejected("sections must be a JSON object"));
}

TEST_F(CacheFile, BlocksAreValidatedBeforePagesAreWritten) {
  Layer layer(cpu.get(), 1, 128);
  checkStatus(layer.append());
  const std::vector<int8_t> expected = layer.pages.read();
  const Tensor<int8_t> codes(cpu.get(), {1, kKvHeads, 128L * kDim});
  std::vector<uint16_t> scaleBits(128L * kKvHeads);
  const readkv_array scales = readkv_dense_array(scaleBits.data(), READKV_I16, 3,
                                                 std::array<int64_t, 3>{1, kKvHeads, 128}.data());
  const readkv_blocks valid{codes, codes, scales, scales}, invalid{codes, codes, scales, codes};
  EXPECT_THAT(readkv_import_blocks(layer.plan.get(), &invalid, &layer.pages),
              isRejected("value_scales must be a dense i16 array of shape [1, 2, 128]"));
  const Tensor<int32_t> spans(cpu.get(), {1, 2}, {5, 129});
  EXPECT_THAT(readkv_export_blocks(layer.plan.get(), &layer.pages, &spans, &valid),
              isRejected("the end of a span must be from 5 to 128, but is 129"));
  EXPECT_TRUE(layer.pages.read() == expected);
}
