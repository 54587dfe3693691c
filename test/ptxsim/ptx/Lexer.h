#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ptxsim::syntax {

/// Splits PTX into strings, single punctuation marks and words. A word keeps its dots, so
/// `ld.shared::cta.b32`, `%tid.x` and `1.5` are one token each.
class Lexer {
public:
  explicit Lexer(std::string_view source) : rest(source) { advance(); }

  /// Empty at the end of the text.
  std::string_view peek() const { return token; }
  uint32_t line() const { return tokenLine; }

  std::string_view next();
  bool accept(std::string_view expected);
  void expect(std::string_view expected);
  void skipLine();
  [[noreturn]] void reject(const std::string &reason) const;

private:
  void advance();
  void skipWhitespaceAndComments();
  size_t getTokenLength() const;

  std::string_view rest;
  std::string_view token;
  uint32_t tokenLine = 1;
};

} // namespace ptxsim::syntax
