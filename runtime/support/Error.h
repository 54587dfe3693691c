// Errors are exceptions, which the C API converts to a status and a message.
#pragma once

#include "readkv/readkv.h"

#include <fmt/format.h>
#include <stdexcept>

namespace readkv {

class Error : public std::runtime_error {
public:
  Error(readkv_status status, const std::string &message, int errorNumber = 0)
      : std::runtime_error(message), status(status), errorNumber(errorNumber) {}

  readkv_status status;
  /// The errno to report, or 0.
  int errorNumber;
};

template <class... Values>
[[noreturn, gnu::cold]] void fail(readkv_status status, fmt::format_string<Values...> message,
                                  Values &&...values) {
  throw Error(status, fmt::format(message, std::forward<Values>(values)...));
}

/// Throws READKV_INVALID_ARGUMENT unless `condition` is true. The message is formatted only then.
template <class... Values>
void require(bool condition, fmt::format_string<Values...> message, Values &&...values) {
  if (!condition) [[unlikely]]
    fail(READKV_INVALID_ARGUMENT, message, std::forward<Values>(values)...);
}

/// Rejects a `value` outside [min, max], and NaN.
template <class Number>
void requireRange(std::string_view name, Number value, std::type_identity_t<Number> min,
                  std::type_identity_t<Number> max) {
  require(value >= min && value <= max, "{} must be from {} to {}, but is {}", name, min, max,
          value);
}

inline void requireAligned(std::string_view name, const void *address, size_t alignment) {
  require(reinterpret_cast<uintptr_t>(address) % alignment == 0,
          "{} must be aligned to {} bytes, but is at {}", name, alignment, address);
}

} // namespace readkv
