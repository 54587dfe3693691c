#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_set>

namespace ptxsim {

/// These count PTX instructions. ptxas merges and splits instructions, so SASS counts differ.
struct Counters {
  uint64_t launches = 0;
  uint64_t overlappedLaunches = 0; ///< Launches that allow programmatic stream serialization.
  uint64_t blocks = 0;
  uint64_t instructions = 0; ///< Once for each warp, and for each path of a diverged warp.
  uint64_t threadInstructions = 0;
  /// Distinct 32-byte sectors of each warp request, with no cache model. cp.async counts as a load,
  /// and an atomic as a store.
  uint64_t globalLoadSectors = 0;
  uint64_t globalStoreSectors = 0;
  uint64_t sharedAccesses = 0;      ///< Warp requests.
  uint64_t sharedBankConflicts = 0; ///< Passes after the first.
  uint64_t copyWaits = 0;           ///< cp.async waits, once for each warp.
  uint64_t copyBytesAtWaits = 0;    ///< The sum of the bytes in flight at each wait.
  uint64_t watchedLoadSectors = 0;  ///< As globalLoadSectors, within the watched range.
  std::unordered_set<uint64_t> watchedSectors;
};

struct AddressRange {
  uint64_t address = 0;
  uint64_t bytes = 0;

  bool contains(uint64_t other) const { return other - address < bytes; }
};

struct Statistics {
  std::map<std::string, Counters> kernels;
  std::map<std::string, uint64_t> driverCalls;

  /// The totals, the same keys for each kernel under `kernels`, and call counts under
  /// `driver_calls`.
  std::string toJson() const;
};

} // namespace ptxsim
