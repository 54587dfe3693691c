// Rules on the bits that are stored and read of keys and values.
#pragma once

#include "readkv/readkv.h"

#include <optional>
#include <string_view>

namespace readkv {

constexpr double kMaxStoredBits = 8;
constexpr readkv_bit_pair kCompactBits = {READKV_COMPACT_KEY_BITS, READKV_COMPACT_VALUE_BITS};

inline bool isEqual(readkv_bit_pair first, readkv_bit_pair second) {
  return first.key == second.key && first.value == second.value;
}

/// Whether a profile's `fittedBits` state what it was fitted for.
inline bool isRecorded(readkv_bit_pair fittedBits) { return !isEqual(fittedBits, {}); }

/// Rejects a pair that is neither compact storage nor two integers from 1 to 8.
void checkStoredBits(std::string_view name, readkv_bit_pair storedBits);

/// Rejects storage that has fewer bits for some key channel than the basis requires.
void checkFittedBits(readkv_bit_pair fittedBits, readkv_bit_pair storedBits);

/// See readkv_split_rate.
readkv_bit_pair splitRate(double readBits, readkv_bit_pair storedBits,
                          std::optional<double> keyLead);

} // namespace readkv
