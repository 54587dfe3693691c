#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <unordered_map>

namespace ptxsim {

/// Finds ordinary accesses to one global byte, by two blocks of a launch and at least one a write,
/// with no order between them. A block releases its accesses with a device-wide fence followed by
/// an atomic. A later block acquires them with an atomic on the same address followed by a fence.
///
/// It can miss a race: it tracks one write and one read for each word, treats one thread's fence as
/// its block's, and ignores races within a block. It reports a false positive for blocks that are
/// ordered only through a third block, or only by .acquire and .release accesses.
class GlobalRaceDetector {
public:
  void beginBlock();
  /// Throws a Fault on a race.
  void recordAccess(uint64_t address, uint32_t bytes, bool isWrite, int lane);
  /// Also for volatile accesses. These never race.
  void recordAtomic(uint64_t address);
  void recordFence();

private:
  struct Record {
    uint32_t block = 0;
    uint16_t fenceCount = 0; ///< The number of fences that the block had executed.
    uint8_t byteMask = 0;
  };
  struct Word {
    Record write;
    Record read;
  };
  static constexpr uint32_t kWordBytes = 4;
  static constexpr uint64_t kChunkWords = 64;

  bool hasConflict(const Record &earlier, uint8_t byteMask) const;
  void updateRecord(Record &record, uint8_t byteMask) const;

  std::unordered_map<uint64_t, std::array<Word, kChunkWords>> chunks;
  /// By block and address, the number of fences before the latest atomic.
  std::map<std::pair<uint32_t, uint64_t>, uint16_t> releases;

  // The state of the running block. Blocks are numbered from 1, in execution order.
  uint32_t block = 0;
  uint16_t fenceCount = 0;
  std::set<uint64_t> unfenced, acquired;
};

} // namespace ptxsim
