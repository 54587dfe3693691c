// What a device handle shares with the managed caches that are created from it.
#pragma once

#include "plan/Profile.h"
#include "store/KernelStore.h"

#include <array>

namespace readkv {

using SharedProfile = std::shared_ptr<const readkv_profile>;

/// Copies share all state. Thread-safe.
class DeviceResources {
public:
  explicit DeviceResources(const std::shared_ptr<Device> &device)
      : store(std::make_shared<KernelStore>(device)) {}

  Device &getDevice() const { return *store->device; }
  SharedProfile createProfile(const ProfileArrays &arrays) const;
  /// The rotation with seed 0. It is cached, because inverting its bases takes milliseconds.
  SharedProfile getDefaultProfile(const readkv_plan_options &geometry) const;

  std::shared_ptr<KernelStore> store;

private:
  using ProfileMap = std::map<std::array<int32_t, 3>, SharedProfile>;

  /// By kv_heads, key_dim and value_dim. Guarded by getForkSafeMutex.
  std::shared_ptr<ProfileMap> defaultProfiles = std::make_shared<ProfileMap>();
};

} // namespace readkv
