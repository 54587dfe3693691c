#pragma once

#include "machine/Lanes.h"

#include <vector>

namespace ptxsim {

/// Finds accesses to one shared byte, by two threads and at least one a write, with no barrier
/// between them. bar.warp.sync and ldmatrix order the lanes of a warp, but a shuffle or a vote does
/// not.
///
/// It can miss a race: it tracks one write and two reads for each word, and treats a barrier of
/// some warps as a barrier of all. It reports a false positive for threads that are ordered only by
/// a flag and a fence.
class SharedRaceDetector {
public:
  /// A warp's access.
  struct Request {
    uint32_t firstThread;
    LaneMask lanes;
    const VectorRegister &offsets;
    uint32_t bytes;
    uint32_t line;
    bool strong; ///< Two volatile or atomic accesses do not race.
  };

  SharedRaceDetector(uint32_t sharedBytes, uint32_t threadCount);

  /// These throw a Fault on a race.
  void recordRead(const Request &request);
  void recordWrite(const Request &request);
  /// A write that does not change the value never races. It occurs when every thread stores the
  /// same flag.
  void recordRedundantWrite(const Request &request);

  void recordBlockBarrier() { lastBlockBarrier = ++now; }
  void recordWarpBarrier(uint32_t firstThread, LaneMask lanes);

private:
  struct Record {
    uint32_t time = 0;
    uint32_t line = 0;
    uint16_t thread = 0;
    uint8_t byteMask = 0;
    bool strong = false;
  };
  struct Word {
    Record write;
    Record lastRead;
    Record otherRead;
  };

  template <class Visit>
  void forEachWord(const Request &request, Visit visit);
  bool areConcurrent(const Record &earlier, const Record &later) const;
  void checkRace(const Record &earlier, const Record &later, const char *conflict) const;

  std::vector<Word> words;
  std::vector<uint32_t> lastWarpBarrier; ///< By thread.
  uint32_t lastBlockBarrier = 1;
  uint32_t now = 1;
};

} // namespace ptxsim
