#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ptxsim {

inline constexpr uint32_t kMaxThreadsPerBlock = 1024;
inline constexpr std::array<uint32_t, 3> kMaxBlockShape = {1024, 1024, 64};
inline constexpr std::array<uint32_t, 3> kMaxGrid = {0x7fffffff, 65535, 65535};
/// The shared memory limit of a block, unless its function opts in to more.
inline constexpr uint32_t kDefaultSharedBytes = 48 * 1024;

struct Chip {
  std::string_view name;
  int capability; ///< 90 for sm_90.
  int multiprocessorCount;
  int threadsPerMultiprocessor;
  int blocksPerMultiprocessor;
  uint32_t sharedBytesPerBlock; ///< With the opt-in.
  int l2Bytes;

  /// Null for an unknown name.
  static const Chip *find(std::string_view name);

  /// The value of a CUdevice_attribute, if the simulator supports it.
  std::optional<int> getAttribute(int attributeId) const;
};

/// The highest PTX ISA version that a driver accepts: 82 for 12020.
int getMaxPtxVersion(int driverVersion);

} // namespace ptxsim
