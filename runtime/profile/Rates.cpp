#include "profile/Rates.h"

#include "support/Error.h"

#include <algorithm>
#include <cmath>

namespace readkv {
namespace {

std::string formatStoredBits(readkv_bit_pair bits) {
  return isEqual(bits, kCompactBits) ? R"("compact")"
                                     : fmt::format("({}, {})", bits.key, bits.value);
}

} // namespace

void checkStoredBits(std::string_view name, readkv_bit_pair storedBits) {
  const auto isValid = [](double bits) {
    return bits >= 1 && bits <= kMaxStoredBits && bits == std::floor(bits);
  };
  require(
      isEqual(storedBits, kCompactBits) || (isValid(storedBits.key) && isValid(storedBits.value)),
      "{} must be integers from 1 to {}, or ({}, {}) for compact storage, but is ({}, {})", name,
      kMaxStoredBits, kCompactBits.key, kCompactBits.value, storedBits.key, storedBits.value);
}

void checkFittedBits(readkv_bit_pair fittedBits, readkv_bit_pair storedBits) {
  const bool isFittedForCompact = isEqual(fittedBits, kCompactBits);
  const double requiredKeyBits = isFittedForCompact ? kMaxStoredBits : fittedBits.key;
  if (isEqual(storedBits, kCompactBits) ? isFittedForCompact : requiredKeyBits <= storedBits.key)
    return;
  fail(READKV_INVALID_ARGUMENT,
       "profile: expected one fitted for stored_bits={}, got one {}. Fit it again with that "
       "stored_bits",
       formatStoredBits(storedBits),
       isRecorded(fittedBits) ? "fitted for " + formatStoredBits(fittedBits)
                              : "that records no stored_bits");
}

readkv_bit_pair splitRate(double readBits, readkv_bit_pair storedBits,
                          std::optional<double> keyLead) {
  checkStoredBits("stored_bits", storedBits);
  requireRange("read_bits", readBits, 0, std::max(storedBits.key, storedBits.value));
  if (keyLead)
    requireRange("key_lead", *keyLead, 0, kMaxStoredBits);
  // Three quarters for the keys is the paper's best split at a rate of 2.
  const double lead = std::min(keyLead.value_or(std::max(2 - readBits / 2, 0.0)), readBits / 2);
  const double valueBits =
      std::min(std::max(readBits - lead, 2 * readBits - storedBits.key), storedBits.value);
  return {std::min(2 * readBits - valueBits, storedBits.key), valueBits};
}

} // namespace readkv
