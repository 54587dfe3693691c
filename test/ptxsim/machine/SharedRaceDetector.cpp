#include "machine/SharedRaceDetector.h"

#include "Error.h"

#include <algorithm>

namespace ptxsim {
namespace {

constexpr uint32_t kWordBytes = 4;

[[noreturn]] void reportRace(const char *conflict, uint32_t thread, uint32_t otherThread,
                             uint32_t otherLine) {
  throw Fault(Status::LaunchFailed, static_cast<int>(thread % kWarpSize),
              std::string("shared-memory race: ") + conflict + " by thread " +
                  std::to_string(otherThread) + " at line " + std::to_string(otherLine) +
                  " with no barrier between");
}

} // namespace

SharedRaceDetector::SharedRaceDetector(uint32_t sharedBytes, uint32_t threadCount)
    : words((sharedBytes + kWordBytes - 1) / kWordBytes), lastWarpBarrier(threadCount) {}

template <class Visit>
void SharedRaceDetector::forEachWord(const Request &request, Visit visit) {
  const uint32_t wordCount = (request.bytes + kWordBytes - 1) / kWordBytes;
  const uint32_t lowBytes = (1 << std::min(request.bytes, kWordBytes)) - 1;
  Record access{now, request.line, 0, 0, request.strong};
  for (const int lane : LaneRange(request.lanes)) {
    const uint32_t offset = request.offsets[lane];
    access.thread = request.firstThread + lane;
    access.byteMask = lowBytes << offset % kWordBytes;
    Word *word = &words[offset / kWordBytes];
    for (uint32_t i = 0; i < wordCount; ++i)
      visit(word[i], access);
  }
}

inline bool SharedRaceDetector::areConcurrent(const Record &earlier, const Record &later) const {
  if (earlier.time < lastBlockBarrier || earlier.thread == later.thread)
    return false;
  return earlier.thread / kWarpSize != later.thread / kWarpSize ||
         earlier.time >= lastWarpBarrier[earlier.thread] ||
         earlier.time >= lastWarpBarrier[later.thread];
}

inline void SharedRaceDetector::checkRace(const Record &earlier, const Record &later,
                                          const char *conflict) const {
  if (areConcurrent(earlier, later) && (earlier.byteMask & later.byteMask) &&
      !(earlier.strong && later.strong))
    reportRace(conflict, later.thread, earlier.thread, earlier.line);
}

void SharedRaceDetector::recordRead(const Request &request) {
  forEachWord(request, [&](Word &word, const Record &access) {
    checkRace(word.write, access, "read after a write");
    if (word.lastRead.thread != access.thread)
      word.otherRead = word.lastRead;
    word.lastRead = access;
  });
}

void SharedRaceDetector::recordWrite(const Request &request) {
  forEachWord(request, [&](Word &word, const Record &access) {
    checkRace(word.write, access, "write after a write");
    checkRace(word.lastRead, access, "write after a read");
    checkRace(word.otherRead, access, "write after a read");
    word.write = access;
  });
}

void SharedRaceDetector::recordRedundantWrite(const Request &request) {
  // Each writer may now read the value back, so the word has no single writer to compare with.
  forEachWord(request, [&](Word &word, const Record &access) {
    if (areConcurrent(word.write, access))
      word.write.byteMask &= ~access.byteMask;
  });
}

void SharedRaceDetector::recordWarpBarrier(uint32_t firstThread, LaneMask lanes) {
  ++now;
  for (const int lane : LaneRange(lanes))
    lastWarpBarrier[firstThread + lane] = now;
}

} // namespace ptxsim
