// A cache that owns its pages, profile and plans.
#pragma once

#include "cache/PageStore.h"
#include "cache/PlanCache.h"
#include "cache/ProfileTracker.h"

namespace readkv {

class Archive;

/// readkv.h documents the member functions. Not thread-safe.
class ManagedCache {
public:
  ManagedCache(DeviceResources resources, int32_t kvHeads, int32_t headDim,
               const readkv_managed_cache_options &options);

  static readkv_managed_cache_options getDefaultOptions();

  ManagedCache clone();

  void append(const readkv_array &keys, const readkv_array &values,
              const readkv_append_options &options, void *stream);
  void attend(const readkv_array &queries, const readkv_array &output,
              readkv_attend_options options, void *stream);
  void dequantize(int32_t bits, const readkv_array &keys, const readkv_array &values, void *stream);
  void dequantizeRange(int32_t sequence, int32_t first, int32_t count, int32_t bits,
                       const readkv_array &keys, const readkv_array &values, void *stream);

  void crop(std::span<const int32_t> lengths);
  void drop(std::span<const int32_t> counts);
  void select(std::span<const int32_t> sequences);

  void copyLengths(std::span<int32_t> lengths) const;
  readkv_managed_cache_info getInfo() const;
  const readkv_profile &getProfile();
  /// Loads a kernel if there is none yet.
  const PageLayout &getLayout();
  readkv_cache getView(bool isWritten, void *stream);
  const PlanCache &getPlans() const { return plans; }
  Device &getDevice() const { return resources.getDevice(); }

  /// CacheSection.cpp defines these two.
  Archive exportArchive(bool includesProfile);
  static ManagedCache importArchive(const DeviceResources &resources, const Archive &archive,
                                    const std::string &section,
                                    readkv_managed_cache_options options);

  /// The plan options that all calls share.
  const readkv_plan_options geometry;

private:
  const Plan &getPlan(const PlanVariant &variant, const char *depthRule = nullptr);
  /// Validates the counts of an append of `tokenCount` tokens, and returns them.
  std::span<const int32_t> resolveCounts(const readkv_array &countArray, int64_t tokenCount);
  void appendWithInspection(const AppendKernel &kernel, const AppendInput &input);
  void appendOriginals(PageStore &target, const Profile &newProfile, void *stream);
  void extract(std::span<const TokenRange> ranges);

  DeviceResources resources;
  PlanCache plans;
  /// Null until the default rotation is needed.
  SharedProfile profile;
  int64_t profileRevision = 0;
  int64_t lastProfileRevision = 0;
  /// Present if the profile is automatic.
  std::optional<ProfileTracker> tracker;
  PageStore store;
  /// Reused, so that a decode step does not allocate.
  std::vector<int32_t> countBuffer;

  ManagedCache(const ManagedCache &other, PageStore clonedStore);
};

} // namespace readkv
