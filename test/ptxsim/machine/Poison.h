#pragma once

#include <cstdint>

namespace ptxsim {

/// The value of uninitialized memory and registers. All ones is a NaN in every float format, and an
/// index or address that is out of bounds.
inline constexpr int kPoisonByte = 0xff;
inline constexpr uint32_t kPoisonWord = 0xffffffff;

} // namespace ptxsim
