#include "cache/DeviceResources.h"

#include "support/Process.h"

namespace readkv {

SharedProfile DeviceResources::createProfile(const ProfileArrays &arrays) const {
  return std::make_shared<readkv_profile>(store->device, arrays.getOptions());
}

SharedProfile DeviceResources::getDefaultProfile(const readkv_plan_options &geometry) const {
  constexpr size_t kMaxCachedProfiles = 16;
  const std::array sizes = {geometry.kv_heads, geometry.key_dim, geometry.value_dim};
  {
    const std::lock_guard lock(getForkSafeMutex());
    if (const auto found = defaultProfiles->find(sizes); found != defaultProfiles->end())
      return found->second;
  }
  const SharedProfile profile =
      createProfile(ProfileArrays::createRotation(sizes[0], sizes[1], sizes[2], /*seed=*/0));
  ProfileMap evicted; // Freed after the lock is released.
  const std::lock_guard lock(getForkSafeMutex());
  if (defaultProfiles->size() == kMaxCachedProfiles)
    evicted.swap(*defaultProfiles);
  return defaultProfiles->try_emplace(sizes, profile).first->second;
}

} // namespace readkv
