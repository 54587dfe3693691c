// Translates the address operand of a warp's memory instruction to host pointers, checks bounds and
// alignment, and updates the traffic counters.
#pragma once

#include "machine/Block.h"

namespace ptxsim {

enum class Direction { Load, Store };

/// The offset that converts an address in `space` to a generic address.
constexpr uint64_t getWindowBase(Space space) {
  return space >= Space::Shared ? (uint64_t{0x1000} + static_cast<uint64_t>(space)) << 32 : 0;
}

/// The space whose window contains a generic address. Constants share the global window.
constexpr Space getWindowSpace(uint64_t address) {
  for (const Space space : {Space::Shared, Space::Local, Space::Param})
    if (address >> 32 == getWindowBase(space) >> 32)
      return space;
  return Space::Global;
}

struct MemoryRequest {
  Space space;
  Direction direction;
  uint32_t bytes;  ///< The size and required alignment of each lane's access.
  int address = 0; ///< The index of the address operand.
  /// For cp.async, which may read fewer bytes than its size.
  const VectorRegister *bytesRead = nullptr;
};

/// Throws a Fault for an out-of-bounds or misaligned access.
class ResolvedAccess {
public:
  ResolvedAccess(const Instruction &instruction, Warp &warp, LaneMask active,
                 const MemoryRequest &request);

  std::byte *getPointer(int lane) const { return pointers[lane]; }
  /// The part of the access that `lanes` make to shared memory.
  SharedRaceDetector::Request getSharedRequest(LaneMask lanes = kAllLanes) const {
    return {warp.firstThread, shared & lanes,   sharedOffsets,
            request.bytes,    instruction.line, instruction.access.strong};
  }

private:
  void resolve(Space space, LaneMask lanes);
  void resolveGlobal(Space space, LaneMask lanes);
  void resolveShared(LaneMask lanes);
  uint32_t getOffsetInLayout(const Layout &layout, Space space, int lane) const;
  void checkGlobalRaces(LaneMask lanes) const;
  void countSectors(LaneMask lanes) const;
  void countBankConflicts(LaneMask lanes) const;
  [[noreturn]] void fail(Status status, Space space, int lane, std::string_view reason) const;

  const Instruction &instruction;
  Warp &warp;
  Block &block;
  MemoryRequest request;
  LaneMask shared = 0;
  std::array<uint64_t, kWarpSize> addresses;
  std::array<std::byte *, kWarpSize> pointers;
  VectorRegister sharedOffsets;
};

} // namespace ptxsim
