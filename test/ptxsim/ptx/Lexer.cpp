#include "ptx/Lexer.h"

#include "Error.h"

#include <algorithm>
#include <cctype>

namespace ptxsim::syntax {
namespace {

bool isWordCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

/// The length of `text` up to and including `end`, or all of it.
size_t getLengthThrough(std::string_view text, std::string_view end, size_t from) {
  const size_t position = text.find(end, from);
  return position == std::string_view::npos ? text.size() : position + end.size();
}

} // namespace

std::string_view Lexer::next() {
  if (token.empty())
    reject("unexpected end of text");
  const std::string_view result = token;
  advance();
  return result;
}

bool Lexer::accept(std::string_view expected) {
  if (token != expected)
    return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view expected) {
  if (!accept(expected))
    reject("expected " + quoteText(expected) + " but found " + quoteText(token));
}

void Lexer::skipLine() {
  for (const uint32_t start = tokenLine; !token.empty() && tokenLine == start;)
    advance();
}

void Lexer::reject(const std::string &reason) const { rejectPtx(tokenLine, reason); }

void Lexer::advance() {
  skipWhitespaceAndComments();
  token = rest.substr(0, getTokenLength());
  rest.remove_prefix(token.size());
}

void Lexer::skipWhitespaceAndComments() {
  while (!rest.empty()) {
    size_t length = 1;
    if (rest.starts_with("//"))
      length = getLengthThrough(rest, "\n", 2);
    else if (rest.starts_with("/*"))
      length = getLengthThrough(rest, "*/", 2);
    else if (!std::isspace(static_cast<unsigned char>(rest.front())))
      return;
    tokenLine += std::count(rest.begin(), rest.begin() + length, '\n');
    rest.remove_prefix(length);
  }
}

size_t Lexer::getTokenLength() const {
  if (rest.starts_with('"'))
    return getLengthThrough(rest, "\"", 1);
  size_t length = 0;
  while (length < rest.size()) {
    if (isWordCharacter(rest[length]))
      ++length;
    else if (rest.substr(length).starts_with("::"))
      length += 2;
    else
      break;
  }
  return std::max<size_t>(length, 1);
}

} // namespace ptxsim::syntax
