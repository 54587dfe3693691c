#include "cache/ManagedCache.h"

#include "cache/SequenceRun.h"
#include "plan/Code.h"
#include "plan/Geometry.h"
#include "plan/HostSequence.h"
#include "profile/Rates.h"
#include "support/Error.h"
#include "support/Math.h"

#include <algorithm>

namespace readkv {
namespace {

/// The compiler's limits, which a test compares with these. They are checked without it, so that
/// creating a cache compiles nothing.
void checkSupportedSizes(int32_t kvHeads, int32_t keyDim, int32_t valueDim) {
  constexpr int32_t kMaxKvHeads = 1024;
  constexpr int32_t kDimMultiple = 16, kMinDim = 32, kMaxDim = 512;
  requireRange("kv_heads", kvHeads, 1, INT32_MAX);
  if (kvHeads > kMaxKvHeads)
    fail(READKV_COMPILE_ERROR, "kv_heads: expected at most {}, got {}", kMaxKvHeads, kvHeads);
  for (const auto &[name, dim] : {std::pair{"head_dim", keyDim}, {"value_dim", valueDim}})
    if (dim % kDimMultiple != 0 || dim < kMinDim || dim > kMaxDim)
      fail(READKV_COMPILE_ERROR, "{}: expected a multiple of {} from {} to {}, got {}", name,
           kDimMultiple, kMinDim, kMaxDim, dim);
}

/// Validates the arguments of readkv_managed_cache_create.
readkv_plan_options createGeometry(int32_t kvHeads, int32_t headDim,
                                   const readkv_managed_cache_options &options) {
  requireRange("batch", options.batch, 1, READKV_MAX_ROWS);
  require(!options.allocator.allocate == !options.allocator.deallocate,
          "allocator must have both allocate and deallocate, or neither");
  checkStoredBits("stored_bits", options.stored_bits);
  readkv_plan_options geometry = getPlanDefaults();
  geometry.kv_heads = kvHeads;
  geometry.key_dim = headDim;
  geometry.value_dim = options.value_dim != 0 ? options.value_dim : headDim;
  checkSupportedSizes(kvHeads, headDim, geometry.value_dim);
  geometry.key_stored_bits = static_cast<int32_t>(options.stored_bits.key);
  geometry.value_stored_bits = static_cast<int32_t>(options.stored_bits.value);
  geometry.compact = isEqual(options.stored_bits, kCompactBits);
  geometry.code = resolveCode(options.code, options.stored_bits,
                              !options.profile || options.profile->tokenScales);
  return resolveStoredBits(geometry);
}

readkv_execution createPooledExecution(void *stream) {
  return {nullptr, READKV_POOLED_WORKSPACE, stream};
}

/// Appends `input` to `store` in `profile`.
void writeTokens(PageStore &store, const AppendKernel &kernel, const Profile &profile,
                 const AppendInput &input) {
  store.append(input.counts, [&](const readkv_cache &view, const readkv_array &countArray) {
    readkv_append_options options = input.options;
    options.counts = isPresent(options.counts) ? countArray : readkv_array{};
    kernel.run({view, profile, createPooledExecution(input.stream)}, input.keys, input.values,
               options);
  });
}

void requireBatchSize(size_t count, const PageMap &map) {
  require(std::cmp_equal(count, map.getBatch()), "count must equal the batch size {}, but is {}",
          map.getBatch(), count);
}

/// Checks that `limits` has one non-negative entry for each sequence, and clamps it to the length.
std::vector<int32_t> clampToLengths(std::string_view name, std::span<const int32_t> limits,
                                    const PageMap &map) {
  requireBatchSize(limits.size(), map);
  std::vector<int32_t> clamped(limits.size());
  for (int32_t sequence = 0; sequence < map.getBatch(); ++sequence) {
    require(limits[sequence] >= 0, "{}[{}] must not be negative, but is {}", name, sequence,
            limits[sequence]);
    clamped[sequence] = std::min(limits[sequence], map.getLength(sequence));
  }
  return clamped;
}

} // namespace

readkv_managed_cache_options ManagedCache::getDefaultOptions() {
  readkv_managed_cache_options defaults{};
  defaults.batch = 1;
  defaults.stored_bits = {kMaxStoredBits, kMaxStoredBits};
  return defaults;
}

ManagedCache::ManagedCache(DeviceResources deviceResources, int32_t kvHeads, int32_t headDim,
                           const readkv_managed_cache_options &options)
    : geometry(createGeometry(kvHeads, headDim, options)), resources(std::move(deviceResources)),
      store(getDevice(), options.allocator,
            PageMap(getPageTokens(geometry.code, getDevice().isHost()), options.batch)) {
  if (!options.profile) {
    tracker.emplace();
    return;
  }
  options.profile->checkCompatibility(getDevice(), geometry);
  if (isRecorded(options.profile->fittedBits))
    checkFittedBits(options.profile->fittedBits, options.stored_bits);
  profile = std::make_shared<readkv_profile>(*options.profile);
}

ManagedCache::ManagedCache(const ManagedCache &other, PageStore clonedStore)
    : geometry(other.geometry), resources(other.resources), plans(other.plans),
      profile(other.profile), profileRevision(other.profileRevision),
      lastProfileRevision(other.lastProfileRevision), tracker(other.tracker),
      store(std::move(clonedStore)) {}

ManagedCache ManagedCache::clone() { return {*this, store.clone()}; }

const Plan &ManagedCache::getPlan(const PlanVariant &variant, const char *depthRule) {
  const Plan &plan = plans.getPlan(*resources.store, geometry, variant, depthRule);
  store.setLayout(plan.getLayout());
  return plan;
}

const PageLayout &ManagedCache::getLayout() {
  if (!plans.findLayout())
    getPlan({READKV_KERNEL_APPEND});
  store.setLayout(*plans.findLayout());
  return *plans.findLayout();
}

const readkv_profile &ManagedCache::getProfile() {
  if (!profile)
    profile = resources.getDefaultProfile(geometry);
  return *profile;
}

std::span<const int32_t> ManagedCache::resolveCounts(const readkv_array &countArray,
                                                     int64_t tokenCount) {
  const PageMap &map = store.getMap();
  if (isPresent(countArray)) {
    requireShape("counts", countArray, {map.getBatch()});
    require(countArray.dtype == READKV_I32 && countArray.data,
            "counts must be an i32 array in host memory");
    requireAligned("counts", countArray.data, sizeof(int32_t));
  }
  countBuffer.resize(map.getBatch());
  for (int32_t sequence = 0; sequence < map.getBatch(); ++sequence) {
    const int64_t count = isPresent(countArray) ? loadElement(countArray, sequence) : tokenCount;
    checkAppendCount(sequence, count, tokenCount);
    const int64_t maxCount = READKV_MAX_TOKENS - map.getEnds()[sequence];
    require(count <= maxCount, "sequence {} can take at most {} more tokens, got {}", sequence,
            maxCount, count);
    countBuffer[sequence] = static_cast<int32_t>(count);
  }
  return countBuffer;
}

void ManagedCache::append(const readkv_array &keys, const readkv_array &values,
                          const readkv_append_options &options, void *stream) {
  require(!isPresent(options.slots), "slots must be omitted for a managed cache");
  requireShape("keys", keys,
               {store.getMap().getBatch(), geometry.kv_heads, kAny, geometry.key_dim});
  const std::span<const int32_t> counts = resolveCounts(options.counts, keys.sizes[2]);
  const bool hasRope = isPresent(options.cos) || isPresent(options.sin);
  const AppendKernel &kernel =
      getPlan({READKV_KERNEL_APPEND, keys.dtype, hasRope}).getAppendKernel();
  const int64_t maxCount = std::ranges::max(counts);
  const bool isInspected = tracker && tracker->needsInspection(maxCount);
  // The kernel validates its arguments too, but only after they were inspected or the pool grew.
  if (isInspected || !store.getMap().canExtendInPlace(counts))
    kernel.checkTokens(keys, values, options);

  store.useStream(stream);
  Device *gpu = getDevice().isHost() ? nullptr : &getDevice();
  const AppendInput input{geometry, gpu, stream, keys, values, options, counts};
  if (isInspected)
    return appendWithInspection(kernel, input);
  writeTokens(store, kernel, getProfile(), input);
  if (tracker)
    tracker->appendedTokens += maxCount;
}

void ManagedCache::appendWithInspection(const AppendKernel &kernel, const AppendInput &input) {
  ProfileTracker::Update update = tracker->inspect(input, resources);
  if (!update.profile || update.profile.get() == &getProfile()) {
    writeTokens(store, kernel, getProfile(), input);
  } else {
    PageStore target = store.createEmpty();
    appendOriginals(target, *update.profile, input.stream);
    writeTokens(target, kernel, *update.profile, input);
    store = std::move(target);
    profile = std::move(update.profile);
    profileRevision = update.isDefaultProfile ? 0 : ++lastProfileRevision;
  }
  tracker = std::move(update.tracker);
}

void ManagedCache::appendOriginals(PageStore &target, const Profile &newProfile, void *stream) {
  if (tracker->originals.empty())
    return;
  const HostTokens originals = HostTokens::concatenate(tracker->originals);
  Device &device = getDevice();
  DeviceBuffer buffers[] = {DeviceBuffer(device), DeviceBuffer(device)};
  readkv_array arrays[2];
  for (const Side side : kSides) {
    const std::vector<float> padded = originals.createPaddedArray(side);
    buffers[side].resize(padded.size() * sizeof(float));
    device.copy(buffers[side].getData(), padded.data(), buffers[side].getSize(),
                READKV_HOST_TO_DEVICE, stream);
    arrays[side] = readkv_dense_array(buffers[side].getData(), READKV_F32, 4,
                                      originals.getPaddedShape(side).data());
  }
  readkv_append_options options{};
  const int64_t batch = std::ssize(originals.counts);
  options.counts =
      readkv_dense_array(const_cast<int32_t *>(originals.counts.data()), READKV_I32, 1, &batch);
  writeTokens(
      target, getPlan({READKV_KERNEL_APPEND}).getAppendKernel(), newProfile,
      {geometry, nullptr, stream, arrays[kKeySide], arrays[kValueSide], options, originals.counts});
  device.synchronize(stream);
}

void ManagedCache::attend(const readkv_array &queries, const readkv_array &output,
                          readkv_attend_options options, void *stream) {
  // A query block that is mostly empty costs more than its queries do one at a time.
  constexpr int64_t kMinQueriesForBlocks = 8;
  const PageMap &map = store.getMap();
  const int64_t batch = map.getBatch();
  require(!isPresent(options.query_starts), "query_starts must be omitted for a managed cache");
  requireShape("queries", queries, {batch, kAny, kAny, geometry.key_dim});
  const int64_t queryHeads = queries.sizes[1], queryCount = queries.sizes[2];
  require(queryHeads > 0 && queryHeads <= INT32_MAX && queryHeads % geometry.kv_heads == 0,
          "the heads of queries must be a positive multiple of the {} KV heads, but are {}",
          geometry.kv_heads, queryHeads);
  requireRange("the tokens of queries", queryCount, 0, READKV_MAX_TOKENS);
  const bool usesBlocks =
      options.reader == READKV_READER_FULL && queryCount >= kMinQueriesForBlocks;
  const PlanVariant variant{.kernel = READKV_KERNEL_ATTEND,
                            .dtype = queries.dtype,
                            .queryHeads = static_cast<int32_t>(queryHeads),
                            .reader = options.reader,
                            .budget = options.budget,
                            .queryBlock =
                                usesBlocks ? getMaxQueryBlock(queryHeads / geometry.kv_heads) : 1,
                            .mask = isPresent(options.mask)};
  const AttendKernel &kernel = getPlan(variant, options.depth_rule).getAttendKernel();
  // Only a GPU's workspace depends on this bound.
  options.total_tokens = getDevice().isHost() ? 0 : map.countTokens() * queryCount;
  if (isPresent(options.page_key_depths))
    requireCapacity("page_key_depths", options.page_key_depths, 3,
                    ceilDiv(std::ranges::max(map.getEnds()), map.getPageTokens()));

  store.useStream(stream);
  const readkv_cache view = store.getView();
  const readkv_execution execution = createPooledExecution(stream);
  if (!isPresent(options.mask) && !isPresent(options.value_depths))
    return kernel.run({view, getProfile(), execution}, queries, output, options);

  requireCapacity("mask", options.mask, 3, map.computeMaxLength());
  requireCapacity("value_depths", options.value_depths, 3, map.computeMaxLength());
  for (const SequenceRun &run : findSequenceRuns(map)) {
    readkv_attend_options sliced = options;
    sliced.mask = run.sliceTokenArray("mask", options.mask, 3);
    sliced.value_depths = run.sliceTokenArray("value_depths", options.value_depths, 3);
    sliced.lse = run.sliceArray("lse", options.lse);
    sliced.key_depths = run.sliceArray("key_depths", options.key_depths);
    sliced.bits_read = run.sliceArray("bits_read", options.bits_read);
    sliced.page_key_depths = run.sliceArray("page_key_depths", options.page_key_depths);
    kernel.run({run.sliceView(view), getProfile(), execution}, run.sliceArray("queries", queries),
               run.sliceArray("output", output), sliced);
  }
}

void ManagedCache::dequantize(int32_t bits, const readkv_array &keys, const readkv_array &values,
                              void *stream) {
  const PageMap &map = store.getMap();
  requireShape("keys", keys, {map.getBatch(), geometry.kv_heads, kAny, geometry.key_dim});
  requireCapacity("keys", keys, 2, map.computeMaxLength());
  requireShape("values", values,
               {map.getBatch(), geometry.kv_heads, keys.sizes[2], geometry.value_dim});
  const DequantizeKernel &kernel = getPlan({READKV_KERNEL_DEQUANTIZE}).getDequantizeKernel();
  store.useStream(stream);
  const readkv_cache view = store.getView();
  for (const SequenceRun &run : findSequenceRuns(map))
    kernel.run({run.sliceView(view), getProfile(), createPooledExecution(stream)}, bits,
               run.sliceTokenArray("keys", keys, 2), run.sliceTokenArray("values", values, 2));
}

void ManagedCache::dequantizeRange(int32_t sequence, int32_t first, int32_t count, int32_t bits,
                                   const readkv_array &keys, const readkv_array &values,
                                   void *stream) {
  const PageMap &map = store.getMap();
  requireRange("sequence", sequence, 0, map.getBatch() - 1);
  requireRange("first", first, 0, map.getLength(sequence));
  requireRange("count", count, 0, map.getLength(sequence) - first);
  requireShape("keys", keys, {1, geometry.kv_heads, kAny, geometry.key_dim});
  requireCapacity("keys", keys, 2, count);
  requireShape("values", values, {1, geometry.kv_heads, keys.sizes[2], geometry.value_dim});
  if (count == 0)
    return;
  const DequantizeKernel &kernel = getPlan({READKV_KERNEL_DEQUANTIZE}).getDequantizeKernel();
  store.useStream(stream);
  const SequenceRun run{.first = 0,
                        .count = 1,
                        .batch = 1,
                        .start = (map.getStarts()[sequence] + first) % map.getPageTokens()};
  kernel.run({store.getRangeView({sequence, first, first + count}), getProfile(),
              createPooledExecution(stream)},
             bits, run.sliceTokenArray("keys", keys, 2), run.sliceTokenArray("values", values, 2));
}

void ManagedCache::extract(std::span<const TokenRange> ranges) {
  std::optional<ProfileTracker> nextTracker;
  if (tracker)
    nextTracker = tracker->extract(ranges);
  store.extract(ranges);
  tracker = std::move(nextTracker);
}

void ManagedCache::crop(std::span<const int32_t> lengths) {
  std::vector<TokenRange> ranges;
  for (const int32_t length : clampToLengths("lengths", lengths, store.getMap()))
    ranges.push_back({static_cast<int32_t>(ranges.size()), 0, length});
  extract(ranges);
}

void ManagedCache::drop(std::span<const int32_t> counts) {
  std::vector<TokenRange> ranges;
  for (const int32_t count : clampToLengths("token_counts", counts, store.getMap())) {
    const auto sequence = static_cast<int32_t>(ranges.size());
    ranges.push_back({sequence, count, store.getMap().getLength(sequence)});
  }
  extract(ranges);
}

void ManagedCache::select(std::span<const int32_t> sequences) {
  requireRange("count", sequences.size(), 1, READKV_MAX_ROWS);
  const PageMap &map = store.getMap();
  std::vector<TokenRange> ranges;
  for (const int32_t sequence : sequences) {
    require(sequence >= 0 && sequence < map.getBatch(),
            "sequences[{}] must be from 0 to {}, but is {}", ranges.size(), map.getBatch() - 1,
            sequence);
    ranges.push_back({sequence, 0, map.getLength(sequence)});
  }
  extract(ranges);
}

void ManagedCache::copyLengths(std::span<int32_t> lengths) const {
  const PageMap &map = store.getMap();
  requireBatchSize(lengths.size(), map);
  std::ranges::transform(map.getEnds(), map.getStarts(), lengths.begin(), std::minus());
}

readkv_managed_cache_info ManagedCache::getInfo() const {
  const PageMap &map = store.getMap();
  return {.batch = map.getBatch(),
          .kv_heads = geometry.kv_heads,
          .key_dim = geometry.key_dim,
          .value_dim = geometry.value_dim,
          .stored_bits = getStoredBitPair(geometry),
          .code = geometry.code,
          .page_tokens = map.getPageTokens(),
          .max_length = map.computeMaxLength(),
          .max_sequence_pages = map.getPageCount() > 0 ? map.getTableWidth() : 0,
          .used_bytes = store.getUsedBytes(),
          .reserved_bytes = store.getReservedBytes(),
          .profile_revision = profileRevision};
}

readkv_cache ManagedCache::getView(bool isWritten, void *stream) {
  getLayout();
  store.useStream(stream);
  readkv_cache view = store.getView();
  view.profile = &getProfile();
  // The tracker's original tokens would no longer match the pages.
  if (isWritten)
    tracker.reset();
  return view;
}

} // namespace readkv
