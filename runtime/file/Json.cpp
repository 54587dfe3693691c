#include "file/Json.h"

namespace readkv {
namespace {

/// nlohmann copies and prints recursively, so unbounded nesting would overflow the stack.
constexpr int kMaxJsonDepth = 64;

} // namespace

nlohmann::json parseJsonObject(std::string_view name, std::string_view text) {
  std::string standardText;
  bool isInString = false;
  int depth = 0;
  while (!text.empty()) {
    const char next = text.front();
    std::string_view token = text.substr(0, isInString && next == '\\' ? 2 : 1);
    std::string_view replacement = token;
    if (next == '"')
      isInString = !isInString;
    else if (!isInString) {
      depth += (next == '[' || next == '{') - (next == ']' || next == '}');
      require(depth <= kMaxJsonDepth, "{} must not nest deeper than {} levels", name,
              kMaxJsonDepth);
      if (text.starts_with("Infinity"))
        token = "Infinity", replacement = "1e308";
      else if (text.starts_with("NaN"))
        token = "NaN", replacement = "null";
    }
    standardText += replacement;
    text.remove_prefix(token.size());
  }
  // The parser's own message would quote the input, which need not be UTF-8.
  nlohmann::json value = nlohmann::json::parse(standardText, nullptr, /*allow_exceptions=*/false);
  require(value.is_object(), "{} must be a JSON object", name);
  return value;
}

int32_t parseInteger(std::string_view name, const nlohmann::json &value, int32_t min, int32_t max) {
  require(value.is_number_integer(), "{} must be an integer, but is {}", name, value.dump());
  requireRange(name, value.get<int64_t>(), min, max);
  return value.get<int32_t>();
}

} // namespace readkv
