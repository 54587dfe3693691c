// Managed caches: results, edits, automatic profiles, allocators, threads and invalid input.
#include "CudaSupport.h"
#include "TestCache.h"

#include <random>
#include <thread>

using testing::ElementsAre;

namespace {

ProfileHandle createTestProfile(readkv_device *device) {
  ProfileHandle profile;
  checkStatus(ProfileData().create(device, profile));
  return profile;
}

std::vector<float> generateShiftedTokens(int64_t count, float offset, unsigned seed) {
  std::vector<float> elements = generateGaussians(count * kTokenSize, seed);
  for (float &element : elements)
    element += offset;
  return elements;
}

class ManagedCaches : public DeviceParameterizedTest {
protected:
  ManagedCaches() { options.profile = profile.get(); }

  ProfileHandle profile = createTestProfile(device.get());
  readkv_managed_cache_options options = createCacheOptions(2);
};
INSTANTIATE_FOR_EACH_DEVICE(ManagedCaches);

/// Applies random edits to a cache, and to lists of indices into a vocabulary of tokens.
class CacheModel {
public:
  CacheModel(readkv_device *device, readkv_managed_cache_options options)
      : cache(device, options), sequences(options.batch) {
    options.batch = 1;
    const TestCache vocabularyCache(device, options);
    checkStatus(vocabularyCache.append(vocabulary));
    dequantizedVocabulary = vocabularyCache.dequantize();
  }

  void applyRandomEdit() {
    switch (rng() % 8) {
    case 0:
      return crop();
    case 1:
      return drop();
    case 2:
      return select();
    case 3:
      return rng() % 2 ? copy() : saveAndLoad();
    default:
      return append();
    }
  }

  /// What TestCache::dequantize must return.
  std::vector<float> getExpectedContents() const {
    const size_t width = std::ranges::max(sequences, {}, &std::vector<int>::size).size();
    std::vector<float> elements = gatherTokens(dequantizedVocabulary.data(), sequences, width);
    const std::vector<float> values =
        gatherTokens(&dequantizedVocabulary[vocabulary.size()], sequences, width);
    elements.insert(elements.end(), values.begin(), values.end());
    return elements;
  }

  TestCache cache;

private:
  using Sequences = std::vector<std::vector<int>>;
  static constexpr int64_t kVocabularySize = 50;

  static std::vector<float> gatherTokens(const float *table, const Sequences &tokens,
                                         size_t width) {
    std::vector<float> elements(tokens.size() * width * kTokenSize);
    for (size_t sequence = 0; sequence < tokens.size(); ++sequence)
      for (int head = 0; head < kKvHeads; ++head)
        for (size_t index = 0; index < tokens[sequence].size(); ++index)
          std::copy_n(table + (head * kVocabularySize + tokens[sequence][index]) * kDim, kDim,
                      &elements[((sequence * kKvHeads + head) * width + index) * kDim]);
    return elements;
  }

  /// For each sequence, a number up to just above its length.
  std::vector<int32_t> drawLimits() {
    std::vector<int32_t> limits(sequences.size());
    std::ranges::transform(sequences, limits.begin(),
                           [&](const auto &sequence) { return rng() % (sequence.size() + 2); });
    return limits;
  }

  void append() {
    const size_t width = std::array{1, 7, 150}[rng() % 3];
    Sequences tokens(sequences.size(), std::vector<int>(width));
    std::vector<int32_t> counts(rng() % 2 ? sequences.size() : 0);
    for (size_t index = 0; index < sequences.size(); ++index) {
      std::ranges::generate(tokens[index], [&] { return rng() % kVocabularySize; });
      const int32_t count = counts.empty() ? width : counts[index] = rng() % (width + 1);
      sequences[index].insert(sequences[index].end(), tokens[index].end() - count,
                              tokens[index].end());
    }
    checkStatus(cache.append(gatherTokens(vocabulary.data(), tokens, width), counts));
  }

  void crop() {
    const std::vector<int32_t> lengths = drawLimits();
    checkStatus(readkv_managed_cache_crop(cache.get(), lengths.data(), lengths.size()));
    for (size_t index = 0; index < lengths.size(); ++index)
      sequences[index].resize(std::min<size_t>(sequences[index].size(), lengths[index]));
  }

  void drop() {
    const std::vector<int32_t> counts = drawLimits();
    checkStatus(readkv_managed_cache_drop(cache.get(), counts.data(), counts.size()));
    for (size_t index = 0; index < counts.size(); ++index) {
      std::vector<int> &sequence = sequences[index];
      sequence.erase(sequence.begin(),
                     sequence.begin() + std::min<size_t>(sequence.size(), counts[index]));
    }
  }

  void select() {
    std::vector<int32_t> indices(1 + rng() % 3);
    Sequences selected;
    for (int32_t &index : indices) {
      index = rng() % sequences.size();
      selected.push_back(sequences[index]);
    }
    checkStatus(readkv_managed_cache_select(cache.get(), indices.data(), indices.size()));
    sequences = std::move(selected);
  }

  void copy() {
    readkv_managed_cache *duplicate = nullptr;
    checkStatus(readkv_managed_cache_copy(cache.get(), &duplicate));
    cache.handle.reset(duplicate);
  }

  void saveAndLoad() {
    const TemporaryDirectory directory;
    checkStatus(readkv_managed_cache_save(cache.get(), (directory.path / "cache").c_str()));
    checkStatus(cache.load(directory.path / "cache"));
  }

  std::mt19937 rng{7}; // NOLINT(bugprone-random-generator-seed)
  Sequences sequences;
  std::vector<float> vocabulary = generateGaussians(kVocabularySize * kTokenSize, 1);
  std::vector<float> dequantizedVocabulary;
};

/// Allocates from a device, and fails once `remainingAllocations` is 0.
struct CountingAllocator {
  readkv_allocator getCallbacks() {
    return {[](void *user, size_t bytes, void *) {
              auto &self = *static_cast<CountingAllocator *>(user);
              void *memory = nullptr;
              if (self.remainingAllocations > 0 &&
                  readkv_allocate(self.device, bytes, &memory) == READKV_OK) {
                --self.remainingAllocations;
                ++self.liveAllocations;
              }
              return memory;
            },
            [](void *user, void *memory, void *) {
              auto &self = *static_cast<CountingAllocator *>(user);
              EXPECT_EQ(readkv_free(self.device, memory), READKV_OK);
              --self.liveAllocations;
            },
            this};
  }

  readkv_device *device;
  int remainingAllocations = 100;
  int liveAllocations = 0;
};

} // namespace

TEST_P(ManagedCaches, GiveTheResultsOfAPlan) {
  Layer layer(device.get(), 2, 200);
  layer.attendOptions.key_bits = 3;
  layer.attendOptions.value_bits = 2;
  const std::vector<float> expected = layer.run();

  DeviceHandle otherDevice = openDevice(GetParam());
  const TestCache cache(otherDevice.get(), options);
  otherDevice.reset();
  profile.reset();
  checkStatus(
      readkv_managed_cache_append(cache.get(), &layer.keys, &layer.values, nullptr, nullptr));
  EXPECT_THAT(cache.getLengths(), ElementsAre(200, 200));
  EXPECT_EQ(cache.getInfo().used_bytes, 4 * readkv_plan_page_bytes(layer.plan.get()));

  const Tensor<float> output(device.get(), {2, kQueryHeads, 1, kDim});
  readkv_attend_options attendOptions;
  readkv_managed_cache_attend_options_init(cache.get(), &attendOptions, sizeof attendOptions);
  attendOptions.key_bits = 3;
  attendOptions.value_bits = 2;
  checkStatus(
      readkv_managed_cache_attend(cache.get(), &layer.queries, &output, &attendOptions, nullptr));
  EXPECT_EQ(output.read(), expected);
}

TEST_P(ManagedCaches, RandomEditsMatchAModel) {
  const bool isOnCpu = GetParam() == std::string("cpu");
  for (const readkv_code code : {READKV_CODE_UNIFORM, READKV_CODE_LLOYD}) {
    options.code = code;
    CacheModel model(device.get(), options);
    for (int step = 0; step < (isOnCpu ? 200 : 16); ++step) {
      model.applyRandomEdit();
      ASSERT_TRUE(model.cache.dequantize() == model.getExpectedContents())
          << "code " << code << ", step " << step;
    }
  }
}

TEST_P(ManagedCaches, DequantizeARangeOfOneSequence) {
  const TestCache cache(device.get(), options);
  checkStatus(cache.append(generateGaussians(2 * 150 * kTokenSize, 1)));
  checkStatus(readkv_managed_cache_drop(cache.get(), std::array{0, 10}.data(), 2));
  const std::vector<float> contents = cache.dequantize();
  const Tensor<float> keys(device.get(), {1, kKvHeads, 30, kDim}),
      values(device.get(), {1, kKvHeads, 30, kDim});
  const auto dequantizeRange = [&](int32_t first, int32_t count) {
    return readkv_managed_cache_dequantize_range(cache.get(), 1, first, count, 8, &keys, &values,
                                                 nullptr);
  };
  checkStatus(dequantizeRange(105, 30));
  const std::vector<float> elements = keys.read();
  EXPECT_TRUE(std::equal(elements.begin(), elements.begin() + 30L * kDim,
                         &contents[150 * kTokenSize + 105L * kDim]));
  EXPECT_TRUE(cache.dequantize() == contents);
  EXPECT_THAT(dequantizeRange(111, 30), isRejected("count must be from 0 to 29, but is 30"));
  EXPECT_THAT(dequantizeRange(0, 31), isRejected("dimension 2 of keys must be at least 31"));
}

TEST_P(ManagedCaches, FitAProfileToShiftedTokensAndRejectLaterOutliers) {
  const TestCache cache(device.get());
  checkStatus(cache.append(generateShiftedTokens(3, 100, 1)));
  const int64_t firstRevision = cache.getInfo().profile_revision;
  checkStatus(cache.append(generateShiftedTokens(130, 100, 2)));
  EXPECT_GT(cache.getInfo().profile_revision, firstRevision);
  readkv_profile_options fitted;
  readkv_profile_options_init(&fitted, sizeof fitted);
  checkStatus(readkv_managed_cache_get_profile(cache.get(), &fitted));
  EXPECT_NEAR(fitted.key_mean[0], 100, 0.5);
  // The rotation alone would give an error of about 1.
  const std::vector<float> contents = cache.dequantize();
  const std::vector<float> firstTokens = generateShiftedTokens(3, 100, 1);
  EXPECT_THAT(
      std::vector(contents.begin(), contents.begin() + 3L * kDim),
      testing::Pointwise(testing::FloatNear(0.1),
                         std::vector(firstTokens.begin(), firstTokens.begin() + 3L * kDim)));

  EXPECT_THAT(cache.append(generateShiftedTokens(70, -100, 3)),
              isRejected("far outside the range"));
  EXPECT_TRUE(cache.dequantize() == contents);
}

TEST_P(ManagedCaches, KeepTheirContentsIfTheAllocatorFails) {
  CountingAllocator allocator{device.get()};
  options.allocator = allocator.getCallbacks();
  TestCache cache(device.get(), options);
  const std::vector<float> tokens = generateGaussians(2 * 130 * kTokenSize, 1);
  checkStatus(cache.append(tokens));
  const std::vector<float> contents = cache.dequantize();
  EXPECT_GT(allocator.liveAllocations, 0);

  allocator.remainingAllocations = 0;
  EXPECT_THAT(cache.append(tokens), FailsWith(READKV_OUT_OF_MEMORY, "allocate returned null"));
  EXPECT_TRUE(cache.dequantize() == contents);
  readkv_managed_cache *duplicate = cache.get();
  EXPECT_EQ(readkv_managed_cache_copy(cache.get(), &duplicate), READKV_OUT_OF_MEMORY);
  EXPECT_EQ(duplicate, nullptr);
  // The pool cannot shrink, which is not an error.
  const size_t reservedBytes = cache.getInfo().reserved_bytes;
  EXPECT_EQ(readkv_managed_cache_crop(cache.get(), std::array{0, 1}.data(), 2), READKV_OK);
  EXPECT_EQ(cache.getInfo().reserved_bytes, reservedBytes);
  EXPECT_EQ(cache.dequantize()[kTokenSize], contents[130 * kTokenSize]);
  cache.handle.reset();
  EXPECT_EQ(allocator.liveAllocations, 0);
}

TEST_P(ManagedCaches, RejectInvalidOptions) {
  const auto tryCreate = [&](int32_t kvHeads, int32_t headDim, auto mutate) {
    readkv_managed_cache_options changed = options;
    mutate(changed);
    readkv_managed_cache *cache = nullptr;
    const readkv_status status =
        readkv_managed_cache_create(device.get(), kvHeads, headDim, &changed, &cache);
    readkv_managed_cache_destroy(cache);
    return status;
  };
  const auto keep = [](auto &) {};
  EXPECT_THAT(tryCreate(0, kDim, keep), isRejected("kv_heads must be from 1"));
  EXPECT_THAT(tryCreate(kKvHeads, 72, keep), FailsWith(READKV_COMPILE_ERROR, "multiple of 16"));
  EXPECT_THAT(tryCreate(1, kDim, keep), isRejected("of (1, 64, 64), but has (2, 64, 64)"));
  EXPECT_THAT(tryCreate(kKvHeads, kDim, [](auto &o) { o.batch = 0; }), isRejected("batch must be"));
  EXPECT_THAT(tryCreate(kKvHeads, kDim, [](auto &o) { o.size = 8; }), isRejected("options.size"));
  EXPECT_THAT(tryCreate(kKvHeads, kDim, [](auto &o) { o.stored_bits.key = NAN; }),
              isRejected("stored_bits must be"));
  EXPECT_THAT(tryCreate(kKvHeads, kDim,
                        [](auto &o) { o.allocator.deallocate = [](void *, void *, void *) {}; }),
              isRejected("both allocate and deallocate"));
}

TEST_P(ManagedCaches, RejectInvalidCallsAndKeepTheirContents) {
  // An automatic profile, so that the tokens would be read on the host.
  const TestCache cache(device.get(), createCacheOptions(2));
  const Layer layer(device.get(), 2, 5);
  checkStatus(cache.append(layer.keys.read()));
  const std::vector<float> contents = cache.dequantize();

  const auto append = [&](const readkv_array &values, const readkv_append_options &appendOptions) {
    return readkv_managed_cache_append(cache.get(), &layer.keys, &values, &appendOptions, nullptr);
  };
  readkv_array values = layer.values;
  values.data = nullptr;
  EXPECT_THAT(append(values, layer.appendOptions), isRejected("its address is null"));
  EXPECT_THAT(append(layer.queries, layer.appendOptions), isRejected("values must have shape"));
  readkv_append_options withSlots = layer.appendOptions;
  withSlots.slots = layer.table;
  EXPECT_THAT(append(layer.values, withSlots), isRejected("slots must be omitted"));
  EXPECT_THAT(cache.append(layer.keys.read(), {0, 6}), isRejected("counts[1] must be from 0 to"));

  readkv_attend_options attendOptions = layer.attendOptions;
  const auto attend = [&](const readkv_array &queries) {
    return readkv_managed_cache_attend(cache.get(), &queries, &layer.output, &attendOptions,
                                       nullptr);
  };
  readkv_array queries = layer.queries;
  queries.sizes[1] = 3;
  EXPECT_THAT(attend(queries), isRejected("multiple of the 2 KV heads, but are 3"));
  const Tensor<int8_t> shortDepths(device.get(), {2, 1, kKvHeads, 4});
  attendOptions.value_depths = shortDepths;
  EXPECT_THAT(attend(layer.queries), isRejected("dimension 3 of value_depths must be at least 5"));

  const int32_t integers[] = {2, -1};
  EXPECT_THAT(readkv_managed_cache_crop(cache.get(), integers, 1),
              isRejected("batch size 2, but is 1"));
  EXPECT_THAT(readkv_managed_cache_crop(cache.get(), nullptr, 2),
              isRejected("lengths must not be null"));
  EXPECT_THAT(readkv_managed_cache_drop(cache.get(), integers, 2),
              isRejected("token_counts[1] must not be negative"));
  EXPECT_THAT(readkv_managed_cache_select(cache.get(), integers, 1),
              isRejected("sequences[0] must be from 0 to 1"));
  EXPECT_THAT(readkv_managed_cache_select(cache.get(), integers, 0),
              isRejected("count must be from 1"));
  EXPECT_THAT(readkv_managed_cache_select(nullptr, integers, 1),
              isRejected("cache must not be null"));
  EXPECT_TRUE(cache.dequantize() == contents);
}

TEST_F(Cuda, ManagedDecodeStepUploadsOnceAndDoesNotSynchronize) {
  const CallerContext caller;
  const DeviceHandle gpu = openDevice("cuda");
  const Layer layer(gpu.get(), 1, 1);
  const TestCache cache(gpu.get());
  checkStatus(cache.append(generateGaussians(130 * kTokenSize, 1)));
  const auto runStep = [&] {
    checkStatus(readkv_managed_cache_append(cache.get(), &layer.keys, &layer.values, nullptr,
                                            caller.stream));
    checkStatus(readkv_managed_cache_attend(cache.get(), &layer.queries, &layer.output, nullptr,
                                            caller.stream));
  };
  runStep();
  EXPECT_THAT(recordDriverCalls(runStep),
              testing::UnorderedElementsAre("cuCtxPushCurrent_v2", "cuStreamIsCapturing",
                                            "cuMemcpyHtoDAsync_v2", "cuLaunchKernelEx",
                                            "cuCtxPopCurrent_v2"));
  EXPECT_EQ(collectStatistics(runStep).at("driver_calls").at("cuMemcpyHtoDAsync_v2"), 1);
}

TEST_F(Cuda, ManagedCacheRejectsUpdatesDuringACapture) {
  const CallerContext caller;
  const DeviceHandle gpu = openDevice("cuda");
  const Layer layer(gpu.get(), 1, 1);
  const TestCache cache(gpu.get()), expected(gpu.get());
  for (const TestCache *filled : {&cache, &expected})
    checkStatus(filled->append(generateGaussians(600 * kTokenSize, 1)));
  const auto attend = [&] {
    return readkv_managed_cache_attend(cache.get(), &layer.queries, &layer.output, nullptr,
                                       caller.stream);
  };
  checkStatus(attend());
  // This drop moves a page and shrinks the page pool.
  const int32_t dropCount = 520;
  checkStatus(readkv_managed_cache_drop(expected.get(), &dropCount, 1));
  const auto isRejectedInCapture = isRejected("a CUDA graph cannot capture");
  const void *graph = caller.capture([&] {
    checkStatus(attend());
    EXPECT_THAT(readkv_managed_cache_append(cache.get(), &layer.keys, &layer.values, nullptr,
                                            caller.stream),
                isRejectedInCapture);
    readkv_managed_cache *copy = nullptr;
    EXPECT_THAT(readkv_managed_cache_copy(cache.get(), &copy), isRejectedInCapture);
    checkStatus(readkv_managed_cache_drop(cache.get(), &dropCount, 1));
    EXPECT_THAT(attend(), isRejectedInCapture);
  });
  EXPECT_NE(graph, nullptr);
  EXPECT_EQ(cache.dequantize(), expected.dequantize());
}

TEST(ManagedCacheAllocator, CannotCallItsOwnCache) {
  const DeviceHandle cpu = openDevice("cpu");
  readkv_managed_cache *handle = nullptr;
  readkv_managed_cache_options options = createCacheOptions();
  options.allocator = {[](void *user, size_t, void *) -> void * {
                         int32_t length = 0;
                         EXPECT_THAT(readkv_managed_cache_get_lengths(
                                         *static_cast<readkv_managed_cache **>(user), &length, 1),
                                     isRejected("from its own allocator"));
                         return nullptr;
                       },
                       [](void *, void *, void *) {}, static_cast<void *>(&handle)};
  const TestCache cache(cpu.get(), options);
  handle = cache.get();
  EXPECT_EQ(cache.append(generateGaussians(kTokenSize, 1)), READKV_OUT_OF_MEMORY);
}

TEST(ManagedCacheThreads, ConcurrentAppendsAreSerialized) {
  const DeviceHandle cpu = openDevice("cpu", createDeviceOptions(2));
  const std::vector<float> tokens = generateGaussians(50 * kTokenSize, 1);
  const TestCache shared(cpu.get()), expected(cpu.get());
  const auto appendRepeatedly = [&](const TestCache &cache) {
    for (int repetition = 0; repetition < 10; ++repetition)
      EXPECT_EQ(cache.append(tokens), READKV_OK);
  };
  {
    std::vector<std::jthread> threads(3);
    for (std::jthread &thread : threads) {
      thread = std::jthread([&] { appendRepeatedly(shared); });
      appendRepeatedly(expected);
    }
  }
  EXPECT_TRUE(shared.dequantize() == expected.dequantize());
}

TEST(ManagedCacheThreads, ForkedChildSeesAConsistentCache) {
  const DeviceHandle cpu = openDevice("cpu", createDeviceOptions(1));
  const TestCache cache(cpu.get());
  const int32_t length = 1000;
  const std::vector<float> tokens = generateGaussians(length * kTokenSize, 1);
  checkStatus(cache.append(tokens));
  const std::vector<float> expected = cache.dequantize();
  const Tensor<float> keys(cpu.get(), {1, kKvHeads, length, kDim}, tokens);
  const std::jthread editor([&](const std::stop_token &stop) {
    while (!stop.stop_requested()) {
      checkStatus(readkv_managed_cache_append(cache.get(), &keys, &keys, nullptr, nullptr));
      checkStatus(readkv_managed_cache_crop(cache.get(), &length, 1));
    }
  });
  for (int repetition = 0; repetition < 5; ++repetition)
    EXPECT_TRUE(ChildProcess([&] {
                  checkStatus(readkv_managed_cache_crop(cache.get(), &length, 1));
                  EXPECT_TRUE(cache.dequantize() == expected);
                }).waitForSuccess());
}
