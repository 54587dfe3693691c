#pragma once

#include <cstdint>

namespace readkv {

/// For a non-negative `dividend` and a positive `divisor`.
constexpr int64_t ceilDiv(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

} // namespace readkv
