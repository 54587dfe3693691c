#include "plan/Code.h"

#include "profile/Rates.h"
#include "support/Error.h"

#include <cmath>

namespace readkv {

readkv_code resolveCode(readkv_code code, readkv_bit_pair storedBits, bool hasTokenScales) {
  requireRange<int>("code", code, READKV_CODE_AUTO, READKV_CODE_LLOYD);
  if (isEqual(storedBits, kCompactBits)) {
    require(code != READKV_CODE_LLOYD,
            R"(code: expected "uniform" for stored_bits="compact", got 'lloyd')");
    require(hasTokenScales, R"(profile: expected one with token scales for stored_bits="compact", )"
                            "got token_scales=False");
    return READKV_CODE_UNIFORM;
  }
  constexpr double kDigitBits = getDigitBits(READKV_CODE_UNIFORM);
  const bool hasWholeDigits =
      std::fmod(storedBits.key, kDigitBits) == 0 && std::fmod(storedBits.value, kDigitBits) == 0;
  if (code == READKV_CODE_AUTO)
    return hasWholeDigits && hasTokenScales ? READKV_CODE_UNIFORM : READKV_CODE_LLOYD;
  if (code == READKV_CODE_UNIFORM) {
    require(hasWholeDigits,
            R"(stored_bits: expected even numbers for code="uniform", got ({}, {}))",
            storedBits.key, storedBits.value);
    require(hasTokenScales, R"(profile: expected one with token scales for code="uniform", )"
                            "got token_scales=False");
  }
  return code;
}

} // namespace readkv
