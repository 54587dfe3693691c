#include "machine/Addressing.h"

#include <algorithm>
#include <cstdio>

namespace ptxsim {
namespace {

constexpr uint64_t kSectorBytes = 32;
constexpr uint32_t kBanks = 32;
constexpr uint32_t kBankBytes = 4;

/// A set of at most kWarpSize values. Insertion is fastest in ascending order.
class DistinctValues {
public:
  /// True if `value` is new.
  bool insert(uint64_t value) {
    if (count != 0 && value <= maxValue &&
        (value == values[count - 1] || std::find(begin(), end(), value) != end()))
      return false;
    maxValue = std::max(maxValue, value);
    values[count++] = value;
    return true;
  }
  const uint64_t *begin() const { return values.data(); }
  const uint64_t *end() const { return begin() + count; }
  size_t size() const { return count; }

private:
  std::array<uint64_t, kWarpSize> values;
  size_t count = 0;
  uint64_t maxValue = 0;
};

std::string formatHex(uint64_t value) {
  char text[20];
  std::snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(value));
  return text;
}

std::string describeOutOfBounds(const GlobalMemory &memory, uint64_t address) {
  const Allocation *below = memory.findNearestBelow(address);
  if (!below)
    return "is out of bounds";
  return "is out of bounds (offset " + std::to_string(address - below->address) +
         " from an allocation of " + std::to_string(below->bytes) + " bytes)";
}

} // namespace

ResolvedAccess::ResolvedAccess(const Instruction &instruction, Warp &warp, LaneMask active,
                               const MemoryRequest &request)
    : instruction(instruction), warp(warp), block(*warp.block), request(request) {
  const int64_t offset = instruction.offsets[request.address];
  for (int lane = 0; lane < kWarpSize; ++lane)
    addresses[lane] = warp.getWideInput(instruction, 2 * request.address, lane) + offset;

  if (request.space != Space::Generic) {
    resolve(request.space, active);
    return;
  }
  while (active) {
    const Space space = getWindowSpace(addresses[getFirstLane(active)]);
    LaneMask lanes = 0;
    for (const int lane : LaneRange(active))
      lanes |= getWindowSpace(addresses[lane]) == space ? getLaneBit(lane) : 0;
    resolve(space, lanes);
    active &= ~lanes;
  }
}

void ResolvedAccess::resolve(Space space, LaneMask lanes) {
  const Kernel &kernel = block.launch.kernel;
  switch (space) {
  case Space::Shared:
    return resolveShared(lanes);
  case Space::Local:
    for (const int lane : LaneRange(lanes))
      pointers[lane] = block.local.getData() +
                       size_t{warp.firstThread + lane} * kernel.localLayout.bytes() +
                       getOffsetInLayout(kernel.localLayout, space, lane);
    return;
  case Space::Param:
    if (request.direction == Direction::Store)
      fail(Status::IllegalAddress, space, getFirstLane(lanes), "is to read-only memory");
    for (const int lane : LaneRange(lanes))
      pointers[lane] = const_cast<std::byte *>(block.launch.parameters.data()) +
                       getOffsetInLayout(kernel.parameterLayout, space, lane);
    return;
  default:
    return resolveGlobal(space, lanes);
  }
}

void ResolvedAccess::resolveGlobal(Space space, LaneMask lanes) {
  const GlobalMemory &memory = block.launch.memory;
  const bool genericLoad = request.space == Space::Generic && request.direction == Direction::Load;
  const Allocation *allocation = nullptr;
  for (const int lane : LaneRange(lanes)) {
    const uint64_t address = addresses[lane];
    const uint32_t bytes = request.bytesRead ? (*request.bytesRead)[lane] : request.bytes;
    if (!allocation || !allocation->contains(address, bytes)) {
      allocation = memory.find(address, bytes);
      if (!allocation)
        fail(Status::IllegalAddress, space, lane, describeOutOfBounds(memory, address));
      if (allocation->space != space && !genericLoad)
        fail(Status::IllegalAddress, space, lane, "is in another space");
    }
    if (address & (request.bytes - 1))
      fail(Status::MisalignedAddress, space, lane, "is misaligned");
    pointers[lane] = allocation->at(address);
  }
  if (space != Space::Global)
    return;
  countSectors(lanes);
  if (block.launch.checksGlobalRaces)
    checkGlobalRaces(lanes);
}

void ResolvedAccess::checkGlobalRaces(LaneMask lanes) const {
  for (const int lane : LaneRange(lanes)) {
    if (instruction.access.strong)
      block.globalRaceDetector.recordAtomic(addresses[lane]);
    else
      block.globalRaceDetector.recordAccess(addresses[lane], request.bytes,
                                            request.direction == Direction::Store, lane);
  }
}

void ResolvedAccess::resolveShared(LaneMask lanes) {
  std::byte *storage = block.shared.getData();
  for (const int lane : LaneRange(lanes)) {
    sharedOffsets[lane] = getOffsetInLayout(block.sharedLayout, Space::Shared, lane);
    pointers[lane] = storage + sharedOffsets[lane];
  }
  shared = lanes;
  ++block.launch.counters.sharedAccesses;
  countBankConflicts(lanes);
}

inline uint32_t ResolvedAccess::getOffsetInLayout(const Layout &layout, Space space,
                                                  int lane) const {
  const auto offset = layout.findOffset(static_cast<uint32_t>(addresses[lane]), request.bytes);
  if (!offset)
    fail(Status::IllegalAddress, space, lane, "is out of bounds");
  if (*offset & (request.bytes - 1))
    fail(Status::MisalignedAddress, space, lane, "is misaligned");
  return *offset;
}

/// An aligned access of at most 32 bytes lies in one sector.
void ResolvedAccess::countSectors(LaneMask lanes) const {
  Counters &counters = block.launch.counters;
  DistinctValues sectors;
  for (const int lane : LaneRange(lanes))
    sectors.insert(addresses[lane] / kSectorBytes);
  if (request.direction == Direction::Store) {
    counters.globalStoreSectors += sectors.size();
    return;
  }
  counters.globalLoadSectors += sectors.size();
  if (block.launch.watchedRange.bytes == 0)
    return;
  DistinctValues watchedSectors;
  for (const int lane : LaneRange(lanes))
    if (block.launch.watchedRange.contains(addresses[lane]))
      watchedSectors.insert(addresses[lane] / kSectorBytes);
  counters.watchedLoadSectors += watchedSectors.size();
  counters.watchedSectors.insert(watchedSectors.begin(), watchedSectors.end());
}

/// Lanes are served in groups that transfer 128 bytes. A group takes one pass for each distinct
/// word in its busiest bank, and every pass but the first is a conflict.
void ResolvedAccess::countBankConflicts(LaneMask lanes) const {
  const uint32_t width = std::max(request.bytes, kBankBytes);
  const uint32_t groupSize = kBanks * kBankBytes / width;
  const int widthBits = std::countr_zero(width);
  for (uint32_t first = 0; first < kWarpSize; first += groupSize) {
    const LaneMask group = lanes & kAllLanes >> (kWarpSize - groupSize) << first;
    std::array<uint8_t, kBanks> passes{};
    uint32_t unitsByBank[kBanks][kWarpSize];
    uint8_t maxPasses = 1;
    for (const int lane : LaneRange(group)) {
      const uint32_t unit = sharedOffsets[lane] >> widthBits;
      const uint32_t bank = unit & (groupSize - 1);
      // The appended unit is the sentinel of the search.
      unitsByBank[bank][passes[bank]] = unit;
      uint8_t pass = 0;
      while (unitsByBank[bank][pass] != unit)
        ++pass;
      passes[bank] += pass == passes[bank];
      maxPasses = std::max(maxPasses, passes[bank]);
    }
    block.launch.counters.sharedBankConflicts += maxPasses - 1;
  }
}

void ResolvedAccess::fail(Status status, Space space, int lane, std::string_view reason) const {
  throw Fault(status, lane,
              std::string(getSpaceName(space)) +
                  (request.direction == Direction::Load ? " load of " : " store of ") +
                  std::to_string(request.bytes) + " bytes at " + formatHex(addresses[lane]) + " " +
                  std::string(reason));
}

} // namespace ptxsim
