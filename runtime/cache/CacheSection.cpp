// A managed cache as a section of an archive. docs/file-formats.md gives its settings and tensors.
#include "cache/BlockTensors.h"
#include "cache/ManagedCache.h"
#include "file/Json.h"
#include "plan/Code.h"
#include "plan/Geometry.h"
#include "profile/ReadPolicy.h"

namespace readkv {
namespace {

using Json = nlohmann::json;

constexpr const char *kOriginalNames[] = {"auto.keys", "auto.values"};

/// Whole numbers are written as integers, which readers require.
Json formatBitPair(readkv_bit_pair bits) {
  const auto formatBits = [](double number) {
    return number == std::floor(number) ? Json(static_cast<int>(number)) : Json(number);
  };
  return Json::array({formatBits(bits.key), formatBits(bits.value)});
}

readkv_code parseCode(const Json &name) {
  for (const readkv_code code : {READKV_CODE_UNIFORM, READKV_CODE_LLOYD})
    if (name == getCodeName(code))
      return code;
  fail(READKV_INVALID_ARGUMENT, R"(code must be "uniform" or "lloyd", but is {})", name.dump());
}

void exportProfile(const ProfileArrays &arrays, const SectionWriter &writer) {
  const int64_t heads = arrays.kvHeads, keyDim = arrays.keyDim, valueDim = arrays.valueDim;
  writer.addTensor("key_mean", arrays.keyMean, {heads, keyDim});
  writer.addTensor("key_basis", arrays.keyBasis, {heads, keyDim, keyDim});
  writer.addTensor("value_mean", arrays.valueMean, {heads, valueDim});
  writer.addTensor("value_basis", arrays.valueBasis, {heads, valueDim, valueDim});
}

ProfileArrays importProfile(const SectionReader &reader, const Json &settings, int32_t heads,
                            int32_t keyDim, int32_t valueDim) {
  // The bases are read first, so that the file's size bounds the allocations.
  auto keyBasis = reader.readTensor<float>("key_basis", {heads, keyDim, keyDim});
  auto valueBasis = reader.readTensor<float>("value_basis", {heads, valueDim, valueDim});
  ProfileArrays arrays(heads, keyDim, valueDim);
  arrays.keyBasis = std::move(keyBasis);
  arrays.valueBasis = std::move(valueBasis);
  arrays.keyMean = reader.readTensor<float>("key_mean", {heads, keyDim});
  arrays.valueMean = reader.readTensor<float>("value_mean", {heads, valueDim});
  const ReadPolicy::LayerSettings parsed = parseLayerSettings(settings);
  arrays.tokenScales = parsed.tokenScales;
  arrays.fittedBits = parsed.fittedBits;
  return arrays;
}

void exportTracker(const ProfileTracker &tracker, const SectionWriter &writer) {
  writer.addTensor("auto.counters", std::vector{tracker.appendedTokens, tracker.nextInspection},
                   {2});
  if (!tracker.referenceNorms.empty())
    writer.addTensor("auto.reference_norms", tracker.referenceNorms,
                     {2, std::ssize(tracker.referenceNorms) / 2});
  if (tracker.originals.empty())
    return;
  const HostTokens originals = HostTokens::concatenate(tracker.originals);
  for (const Side side : kSides) {
    const std::array shape = originals.getPaddedShape(side);
    writer.addTensor(kOriginalNames[side], originals.createPaddedArray(side),
                     {shape.begin(), shape.end()});
  }
}

HostTokens importOriginals(const SectionReader &reader, const readkv_plan_options &geometry,
                           std::span<const int32_t> lengths) {
  std::vector<float> elements[2];
  readkv_array arrays[2];
  for (const Side side : kSides) {
    const std::initializer_list<int64_t> shape = {
        std::ssize(lengths), geometry.kv_heads, std::ranges::max(lengths),
        side == kKeySide ? geometry.key_dim : geometry.value_dim};
    elements[side] = reader.readTensor<float>(kOriginalNames[side], shape);
    arrays[side] = readkv_dense_array(elements[side].data(), READKV_F32, 4, shape.begin());
  }
  const readkv_append_options options{};
  return AppendInput{geometry,           nullptr, nullptr, arrays[kKeySide],
                     arrays[kValueSide], options, lengths}
      .copyToHost();
}

ProfileTracker importTracker(const SectionReader &reader, const readkv_plan_options &geometry,
                             const Profile &profile, std::span<const int32_t> lengths) {
  ProfileTracker tracker;
  if (std::ranges::max(lengths) == 0)
    return tracker;
  const std::vector counters = reader.readTensor<int64_t>("auto.counters", {2});
  for (const int64_t counter : counters)
    requireRange("an entry of auto.counters", counter, 1, INT64_MAX / 2);
  tracker.appendedTokens = counters[0];
  tracker.nextInspection = counters[1];
  tracker.referenceNorms =
      reader.readTensor<double>("auto.reference_norms", {2, geometry.kv_heads});
  tracker.transform = std::make_shared<CoordinateTransform>(profile);
  if (tracker.isWarmingUp()) {
    requireRange("auto.counters[1]", tracker.nextInspection, 1, ProfileTracker::kWarmupTokens);
    tracker.originals = {std::make_shared<HostTokens>(importOriginals(reader, geometry, lengths))};
  }
  return tracker;
}

} // namespace

Archive ManagedCache::exportArchive(bool includesProfile) {
  Json settings = {{"kv_heads", geometry.kv_heads},
                   {"key_dim", geometry.key_dim},
                   {"value_dim", geometry.value_dim},
                   {"batch", store.getMap().getBatch()},
                   {"code", getCodeName(geometry.code)},
                   {"stored_bits", formatBitPair(getStoredBitPair(geometry))}};
  if (includesProfile) {
    const readkv_bit_pair fittedBits = getProfile().fittedBits;
    settings["profile"] = {
        {"token_scales", getProfile().tokenScales},
        {"stored_bits", isRecorded(fittedBits) ? formatBitPair(fittedBits) : Json()}};
  }
  Archive archive(Json{{READKV_CACHE_SECTION, settings}}.dump());
  const SectionWriter writer{archive, READKV_CACHE_SECTION};
  exportBlockTensors(store, getLayout(), writer);
  if (includesProfile)
    exportProfile(getProfile().downloadArrays(), writer);
  if (tracker)
    exportTracker(*tracker, writer);
  return archive;
}

ManagedCache ManagedCache::importArchive(const DeviceResources &resources, const Archive &archive,
                                         const std::string &section,
                                         readkv_managed_cache_options options) {
  return translateJsonErrors([&] {
    const Json sections = parseJsonObject("sections", archive.getSections());
    require(sections.contains(section), "the file has no section {}", section);
    const Json &settings = sections.at(section);
    const auto parseSize = [&](const char *name) {
      return parseInteger(name, settings.at(name), 1, INT32_MAX);
    };
    const int32_t kvHeads = parseSize("kv_heads"), keyDim = parseSize("key_dim");
    options.value_dim = parseSize("value_dim");
    options.batch = parseSize("batch");
    options.code = parseCode(settings.at("code"));
    options.stored_bits = parseStoredBits(settings.at("stored_bits"));

    const SectionReader reader{archive, section};
    SharedProfile savedProfile;
    if (!options.profile) {
      require(settings.contains("profile"),
              "section {} has no profile, so options.profile must not be null", section);
      savedProfile = resources.createProfile(
          importProfile(reader, settings.at("profile"), kvHeads, keyDim, options.value_dim));
      options.profile = savedProfile.get();
    }
    ManagedCache cache(resources, kvHeads, keyDim, options);
    cache.profileRevision = cache.lastProfileRevision = savedProfile ? 1 : 0;
    importBlockTensors(cache.store, cache.getLayout(), reader);
    // A profile from the options is never replaced.
    if (savedProfile && reader.hasTensor("auto.counters")) {
      std::vector<int32_t> lengths(options.batch);
      cache.copyLengths(lengths);
      cache.tracker = importTracker(reader, cache.geometry, *savedProfile, lengths);
    }
    return cache;
  });
}

} // namespace readkv
