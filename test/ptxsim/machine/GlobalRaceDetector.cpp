#include "machine/GlobalRaceDetector.h"

#include "Error.h"

#include <algorithm>

namespace ptxsim {

void GlobalRaceDetector::beginBlock() {
  ++block;
  fenceCount = 0;
  unfenced.clear();
  acquired.clear();
}

bool GlobalRaceDetector::hasConflict(const Record &earlier, uint8_t byteMask) const {
  if (earlier.block == block || !(earlier.byteMask & byteMask))
    return false;
  return std::ranges::none_of(acquired, [&](uint64_t address) {
    const auto release = releases.find({earlier.block, address});
    return release != releases.end() && release->second > earlier.fenceCount;
  });
}

void GlobalRaceDetector::updateRecord(Record &record, uint8_t byteMask) const {
  if (record.block == block)
    byteMask |= record.byteMask;
  record = {block, fenceCount, byteMask};
}

void GlobalRaceDetector::recordAccess(uint64_t address, uint32_t bytes, bool isWrite, int lane) {
  const uint8_t byteMask = ((1 << std::min(bytes, kWordBytes)) - 1) << address % kWordBytes;
  const uint64_t first = address / kWordBytes;
  // An aligned access lies in one chunk.
  Word *word = &chunks[first / kChunkWords][first % kChunkWords];
  for (uint32_t offset = 0; offset < bytes; offset += kWordBytes, ++word) {
    const bool afterWrite = hasConflict(word->write, byteMask);
    if (afterWrite || (isWrite && hasConflict(word->read, byteMask)))
      throw Fault(Status::LaunchFailed, lane,
                  std::string("global-memory race: ") + (isWrite ? "write" : "read") + " after a " +
                      (afterWrite ? "write" : "read") +
                      " by another block, with no fence and atomic between");
    if (isWrite)
      updateRecord(word->write, byteMask);
    else if (word->read.block == 0 || word->read.block == block)
      updateRecord(word->read, byteMask);
  }
}

void GlobalRaceDetector::recordAtomic(uint64_t address) {
  unfenced.insert(address);
  if (fenceCount > 0)
    releases[{block, address}] = fenceCount;
}

void GlobalRaceDetector::recordFence() {
  fenceCount += fenceCount < UINT16_MAX;
  acquired.merge(unfenced);
}

} // namespace ptxsim
