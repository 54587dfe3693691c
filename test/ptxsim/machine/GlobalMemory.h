#pragma once

#include "ptx/Type.h"

#include <cstddef>
#include <map>
#include <memory>

namespace ptxsim {

struct Allocation {
  uint64_t address = 0;
  uint64_t bytes = 0;
  Space space = Space::Global; ///< Or Space::Const.
  std::unique_ptr<std::byte[]> storage;

  bool contains(uint64_t start, uint64_t length) const {
    return start - address < bytes && length <= bytes - (start - address);
  }
  std::byte *at(uint64_t start) const { return storage.get() + (start - address); }
};

/// Device memory. Its addresses are not the host's, have gaps between them and are never reused,
/// so a host pointer, an overrun and a use after free all fault.
class GlobalMemory {
public:
  struct Deleter {
    GlobalMemory *memory;
    void operator()(const Allocation *allocation) const;
  };
  using Handle = std::unique_ptr<const Allocation, Deleter>;

  static constexpr uint64_t kCapacity = uint64_t{16} << 30;

  /// The new memory is poisoned.
  Handle allocate(uint64_t bytes, Space space);
  /// The allocation that contains the whole range, or null.
  const Allocation *find(uint64_t address, uint64_t bytes) const;
  /// The last allocation that starts at or below `address`, or null.
  const Allocation *findNearestBelow(uint64_t address) const;
  uint64_t getFreeBytes() const { return kCapacity - usedBytes; }

private:
  std::map<uint64_t, Allocation> allocations;
  uint64_t nextAddress = uint64_t{0x2000} << 32;
  uint64_t usedBytes = 0;
};

} // namespace ptxsim
