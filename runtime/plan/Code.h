// The properties of the codes that are known without a compiled kernel.
#pragma once

#include "readkv/readkv.h"

namespace readkv {

/// See readkv_code_get_digit_bits.
constexpr int32_t getDigitBits(readkv_code code) {
  return code == READKV_CODE_UNIFORM ? 2 : code == READKV_CODE_LLOYD ? 1 : 0;
}

/// See readkv_reader_get_min_bits.
constexpr int32_t getMinReadBits(readkv_reader reader, readkv_code code) {
  return reader == READKV_READER_RESTRICTED ? getDigitBits(code) : 0;
}

/// The compiler may be absent where this is needed, so a test compares it with the layouts.
constexpr int32_t getPageTokens(readkv_code code, bool isHost) {
  return code == READKV_CODE_UNIFORM ? 128 : isHost ? 512 : 256;
}

/// The name in compiler requests and cache files.
constexpr const char *getCodeName(readkv_code code) {
  return code == READKV_CODE_UNIFORM ? "uniform" : "lloyd";
}

/// See readkv_resolve_code. It does not check the range of `storedBits`.
readkv_code resolveCode(readkv_code code, readkv_bit_pair storedBits, bool hasTokenScales);

} // namespace readkv
