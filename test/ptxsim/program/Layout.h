#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace ptxsim {

/// The variables of the shared, local or parameter space. Their storage is packed, but their
/// address ranges are far apart, so that an overrun of one variable never reaches another.
class Layout {
public:
  static constexpr uint32_t kMaxBytes = 1 << 19;

  /// Returns the variable's address.
  uint32_t add(uint32_t bytes, uint32_t alignment) {
    const uint32_t offset = alignUp(size, alignment);
    regions.push_back(
        {static_cast<uint32_t>(regions.size() << kRegionBits) + offset, offset, bytes});
    size = offset + bytes;
    return regions.back().address;
  }

  /// The address of dynamic shared memory, whose size is set at launch.
  static constexpr uint32_t getDynamicAddress() { return kDynamicRegion << kRegionBits; }

  void addDynamicRegion(uint32_t bytes) {
    regions[kDynamicRegion] = {getDynamicAddress(), alignUp(size, kDynamicAlignment), bytes};
    size = regions[kDynamicRegion].offset + bytes;
  }

  /// The storage offset of an access, if it lies entirely within one variable.
  std::optional<uint32_t> findOffset(uint32_t address, uint32_t bytes) const {
    const uint32_t index = address >> kRegionBits;
    if (index >= regions.size())
      return std::nullopt;
    const Region &region = regions[index];
    const uint32_t regionOffset = address - region.address;
    if (uint64_t{regionOffset} + bytes > region.bytes)
      return std::nullopt;
    return region.offset + regionOffset;
  }

  uint32_t bytes() const { return size; }

private:
  struct Region {
    uint32_t address = 0;
    uint32_t offset = 0;
    uint32_t bytes = 0;
  };

  static constexpr uint32_t kRegionBits = 20;
  static constexpr uint32_t kDynamicRegion = 1; // Region 0 stays empty to catch null.
  static constexpr uint32_t kDynamicAlignment = 128;

  static uint32_t alignUp(uint32_t value, uint32_t alignment) {
    return (value + alignment - 1) / alignment * alignment;
  }

  std::vector<Region> regions{kDynamicRegion + 1};
  uint32_t size = 0;
};

} // namespace ptxsim
