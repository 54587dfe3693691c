#pragma once

#include "program/Instruction.h"

#include <bit>

namespace ptxsim {

/// One 32-bit register across a warp.
struct alignas(64) VectorRegister : std::array<uint32_t, kWarpSize> {};

constexpr LaneMask getLaneBit(int lane) { return LaneMask{1} << lane; }
constexpr bool hasLane(LaneMask mask, int lane) { return (mask >> lane & 1) != 0; }
constexpr int getFirstLane(LaneMask mask) { return std::countr_zero(mask); }

/// The lanes in which a vector register is not zero.
inline LaneMask getNonzeroLanes(const VectorRegister &reg) {
  LaneMask mask = 0;
  for (int lane = 0; lane < kWarpSize; ++lane)
    mask |= reg[lane] ? getLaneBit(lane) : 0;
  return mask;
}

/// The lanes of a mask, lowest first, for a range-based loop.
class LaneRange {
public:
  explicit LaneRange(LaneMask mask) : mask(mask) {}
  LaneRange begin() const { return *this; }
  static LaneRange end() { return LaneRange(0); }
  int operator*() const { return getFirstLane(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const LaneRange &) const = default;

private:
  LaneMask mask;
};

} // namespace ptxsim
