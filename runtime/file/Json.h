// The JSON of files that users supply.
#pragma once

#include "support/Error.h"

#include <nlohmann/json.hpp>
#include <string_view>

namespace readkv {

/// Parses a JSON object. Error messages start with `name`. Python's Infinity is read as 1e308, and
/// its NaN as null.
nlohmann::json parseJsonObject(std::string_view name, std::string_view text);

int32_t parseInteger(std::string_view name, const nlohmann::json &value, int32_t min, int32_t max);

/// Reports a missing or mistyped JSON field as READKV_INVALID_ARGUMENT.
template <class Body>
auto translateJsonErrors(Body body) try {
  return body();
} catch (const nlohmann::json::exception &error) {
  fail(READKV_INVALID_ARGUMENT, "the file is malformed: {}", error.what());
}

} // namespace readkv
