#include "Error.h"
#include "ptx/Lexer.h"
#include "ptx/Syntax.h"

#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <memory>

namespace ptxsim::syntax {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool startsNumber(std::string_view token) {
  return token == "-" || token.find_first_of(kDigits) == 0;
}

template <class Number, class... Base>
bool parseChars(std::string_view text, Number &out, Base... base) {
  const char *end = std::to_address(text.end());
  const auto result = std::from_chars(std::to_address(text.begin()), end, out, base...);
  return result.ec == std::errc() && result.ptr == end;
}

class Parser {
public:
  explicit Parser(std::string_view source) : lexer(source) {}

  Module parseModule() {
    Module module;
    parseHeader(module);
    while (!lexer.peek().empty()) {
      if (lexer.accept(".visible") || lexer.accept(".weak") || skipAnnotation())
        continue;
      if (lexer.accept(".entry"))
        module.entries.push_back(parseEntry());
      else
        module.variables.push_back(parseVariableStatement());
    }
    return module;
  }

private:
  void parseHeader(Module &module) {
    lexer.expect(".version");
    double version = 0;
    if (!parseChars(lexer.next(), version))
      lexer.reject("malformed .version");
    module.version = static_cast<int>(std::lround(version * 10));

    lexer.expect(".target");
    std::string_view target = lexer.next();
    module.exactTarget = target.ends_with('a');
    target.remove_suffix(module.exactTarget ? 1 : 0);
    if (!target.starts_with("sm_") || !parseChars(target.substr(3), module.target))
      lexer.reject("unsupported target " + quoteText(target));

    lexer.expect(".address_size");
    lexer.expect("64");
  }

  /// Skips a directive that does not change what a kernel computes.
  bool skipAnnotation() {
    if (lexer.peek() == ".file" || lexer.peek() == ".loc") {
      lexer.skipLine();
      return true;
    }
    const std::string_view end = lexer.accept(".pragma")    ? ";"
                                 : lexer.accept(".section") ? "}"
                                                            : "";
    while (!end.empty() && lexer.next() != end) {
    }
    return !end.empty();
  }

  Entry parseEntry() {
    Entry entry;
    entry.name = lexer.next();
    if (lexer.accept("(") && !lexer.accept(")")) {
      do
        entry.parameters.push_back(parseVariable());
      while (lexer.accept(","));
      lexer.expect(")");
    }
    while (!lexer.accept("{")) {
      if (lexer.accept(".maxntid"))
        entry.maxThreads = parseDimensions();
      else if (lexer.accept(".reqntid"))
        entry.requiredThreads = parseDimensions();
      else if (lexer.accept(".minnctapersm") || lexer.accept(".maxnreg"))
        parseInteger();
      else if (!skipAnnotation())
        rejectDirective(lexer.peek());
    }
    parseBody(entry);
    return entry;
  }

  std::array<uint32_t, 3> parseDimensions() {
    std::array<uint32_t, 3> dimensions = {1, 1, 1};
    for (uint32_t &dimension : dimensions) {
      dimension = parseInteger();
      if (!lexer.accept(","))
        break;
    }
    return dimensions;
  }

  void parseBody(Entry &entry) {
    entry.scopes.emplace_back();
    for (std::optional<uint32_t> scope = 0; scope;) {
      if (lexer.accept("{")) {
        entry.scopes.emplace_back().parent = scope;
        scope = entry.scopes.size() - 1;
      } else if (lexer.accept("}")) {
        scope = entry.scopes[*scope].parent;
      } else if (lexer.peek() == ".reg" || lexer.peek().starts_with(".reg.")) {
        parseRegisters(entry.scopes[*scope]);
      } else if (!lexer.peek().starts_with('.')) {
        parseLabelOrStatement(entry, *scope);
      } else if (!skipAnnotation()) {
        entry.variables.push_back(parseVariableStatement());
      }
    }
  }

  void parseRegisters(Scope &scope) {
    // Inline assembly often omits the space in ".reg .b32".
    std::string_view typeName = lexer.next().substr(std::string_view(".reg").size());
    if (typeName.empty())
      typeName = lexer.next();
    const std::optional<Type> type = Type::parse(typeName.substr(1));
    if (!type)
      rejectDirective(typeName);
    do {
      const std::string_view name = lexer.next();
      if (lexer.accept("<")) {
        scope.registerRanges.insert({name, {*type, parseInteger()}});
        lexer.expect(">");
      } else {
        scope.registers.insert({name, *type});
      }
    } while (lexer.accept(","));
    lexer.expect(";");
  }

  void parseLabelOrStatement(Entry &entry, uint32_t scope) {
    Statement statement;
    statement.line = lexer.line();
    statement.scope = scope;
    if (lexer.accept("@"))
      statement.guard = parseOperand();
    const std::string_view word = lexer.next();
    if (!lexer.accept(":")) {
      statement.mnemonic = word;
      statement.operands = parseOperands(";");
      entry.statements.push_back(std::move(statement));
    } else if (lexer.accept(".branchtargets")) {
      entry.scopes[scope].branchTargets[word] = parseOperands(";");
    } else if (!entry.scopes[scope].labels.emplace(word, entry.statements.size()).second) {
      lexer.reject("label " + quoteText(word) + " is defined twice");
    }
  }

  Variable parseVariableStatement() {
    Variable variable = parseVariable();
    if (lexer.accept("=")) {
      if (lexer.accept("{"))
        variable.initializer = parseOperands("}");
      else
        variable.initializer = {parseOperand()};
    }
    lexer.expect(";");
    return variable;
  }

  Variable parseVariable() {
    Variable variable;
    variable.line = lexer.line();
    variable.external = lexer.accept(".extern");
    variable.space = parseDirective(parseSpace);
    const uint32_t alignment = lexer.accept(".align") ? parseInteger() : 0;
    variable.type = parseDirective(Type::parse);
    variable.bytes = variable.type.bytes();
    variable.alignment = alignment ? alignment : variable.bytes;
    if (!std::has_single_bit(variable.alignment))
      lexer.reject("alignment is not a power of two");
    // These describe what a pointer parameter points to, not the parameter.
    if (lexer.accept(".ptr")) {
      lexer.accept(".global");
      if (lexer.accept(".align"))
        parseInteger();
    }
    variable.name = lexer.next();
    while (lexer.accept("[")) {
      variable.bytes *= lexer.peek() == "]" ? 0 : parseInteger();
      lexer.expect("]");
    }
    return variable;
  }

  template <class Value>
  Value parseDirective(std::optional<Value> (*lookUp)(std::string_view)) {
    const std::string_view word = lexer.peek();
    const std::optional<Value> value =
        word.starts_with('.') ? lookUp(word.substr(1)) : std::nullopt;
    if (!value)
      rejectDirective(word);
    lexer.next();
    return *value;
  }

  std::vector<Operand> parseOperands(std::string_view end) {
    std::vector<Operand> operands;
    if (lexer.accept(end))
      return operands;
    do
      operands.push_back(parseOperand());
    while (lexer.accept(","));
    lexer.expect(end);
    return operands;
  }

  Operand parseOperand() {
    if (startsNumber(lexer.peek()))
      return parseNumber();
    Operand operand;
    if (lexer.accept("{")) {
      operand.kind = Operand::Vector;
      operand.elements = parseOperands("}");
      return operand;
    }
    if (lexer.accept("[")) {
      operand = parseOperand();
      operand.kind = Operand::Address;
      lexer.expect("]");
      return operand;
    }
    operand.negated = lexer.accept("!");
    operand.name = lexer.next();
    if (lexer.accept("+") || lexer.peek() == "-")
      operand.value = parseInteger();
    if (!lexer.accept("|"))
      return operand;
    Operand pair;
    pair.kind = Operand::Pair;
    pair.elements = {operand, parseOperand()};
    return pair;
  }

  Operand parseNumber() {
    const bool negative = lexer.accept("-");
    std::string_view text = lexer.next();
    text.remove_suffix(text.ends_with('U') ? 1 : 0);
    const int prefix = text.size() > 2 && text[0] == '0' ? std::tolower(text[1]) : 0;

    Operand number;
    bool valid = false;
    if (prefix == 'f' || prefix == 'd') {
      number.kind = prefix == 'f' ? Operand::Single : Operand::Double;
      valid = parseChars(text.substr(2), number.value, 16);
    } else if (text.find('.') != std::string_view::npos) {
      double value = 0;
      valid = parseChars(text, value);
      number.kind = Operand::Double;
      number.value = std::bit_cast<uint64_t>(value);
    } else {
      number.kind = Operand::Integer;
      valid = prefix == 'x' || prefix == 'b'
                  ? parseChars(text.substr(2), number.value, prefix == 'x' ? 16 : 2)
                  : parseChars(text, number.value, text.starts_with('0') ? 8 : 10);
    }
    if (!valid)
      lexer.reject("malformed number " + quoteText(text));
    if (negative && number.kind == Operand::Integer)
      number.value = -number.value;
    else if (negative)
      number.value ^= uint64_t{1} << (number.kind == Operand::Single ? 31 : 63);
    return number;
  }

  uint64_t parseInteger() {
    const Operand number = parseNumber();
    if (number.kind != Operand::Integer)
      lexer.reject("expected an integer");
    return number.value;
  }

  [[noreturn]] void rejectDirective(std::string_view word) const {
    lexer.reject("unsupported directive " + quoteText(word));
  }

  Lexer lexer;
};

} // namespace

Module parse(std::string_view source) { return Parser(source).parseModule(); }

std::optional<uint64_t> getLiteralBits(const Operand &literal, Type type) {
  if (literal.kind == Operand::Integer && !type.isFloat())
    return literal.value;
  if (literal.kind == Operand::Single && type == kF64)
    return std::bit_cast<uint64_t>(double{std::bit_cast<float>(uint32_t(literal.value))});
  if (literal.kind == Operand::Double && type == kF32)
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(literal.value)));
  if ((literal.kind == Operand::Single && type.bits == 32) ||
      (literal.kind == Operand::Double && type.bits == 64))
    return literal.value;
  return std::nullopt;
}

} // namespace ptxsim::syntax
