// A layer's means and bases on a device, in the forms that the kernels take.
#pragma once

#include "kernel/Device.h"
#include "profile/ProfileArrays.h"

namespace readkv {

/// Immutable. Copies share the device memory.
class Profile {
public:
  /// The arrays for keys or for values. docs/kernel-abi.md defines them.
  struct Side {
    readkv_array mean;
    readkv_array basis;
    readkv_array decoder;
    readkv_array encoder;
  };

  Profile(std::shared_ptr<Device> device, const readkv_profile_options &options);

  /// Rejects a profile on another device than `user`, or with other sizes than `options`.
  void checkCompatibility(const Device &user, const readkv_plan_options &options) const;
  /// Copies one of this profile's arrays to the host.
  std::vector<float> download(const readkv_array &array) const;
  ProfileArrays downloadArrays() const;

  const std::shared_ptr<Device> device;
  const bool tokenScales;
  const readkv_bit_pair fittedBits;
  Side key;
  Side value;

private:
  Side uploadSide(std::string_view side, const float *means, const float *bases, int64_t heads,
                  int64_t dim);
  readkv_array upload(const float *data, std::initializer_list<int64_t> sizes);

  std::vector<std::shared_ptr<DeviceBuffer>> buffers;
};

} // namespace readkv

struct readkv_profile : readkv::Profile {
  using Profile::Profile;
};
