// The PTX syntax tree. Every string_view points into the source text.
#pragma once

#include "ptx/Type.h"

#include <array>
#include <unordered_map>
#include <vector>

namespace ptxsim::syntax {

struct Operand {
  enum Kind : uint8_t {
    Name,    ///< `name`, `!name` or `name+value`
    Integer, ///< `value`
    Single,  ///< `value` holds the bits of an f32
    Double,  ///< `value` holds the bits of an f64
    Address, ///< `[name+value]`, where the name may be absent
    Vector,  ///< `{elements}`
    Pair,    ///< `elements[0]|elements[1]`
  };

  Kind kind = Name;
  bool negated = false;
  std::string_view name;
  uint64_t value = 0;
  std::vector<Operand> elements;
};

struct Statement {
  uint32_t line = 0;
  uint32_t scope = 0;
  std::optional<Operand> guard;
  std::string_view mnemonic; ///< The opcode with its modifiers.
  std::vector<Operand> operands;
};

struct Variable {
  uint32_t line = 0;
  std::string_view name;
  Space space = Space::Global;
  Type type = kB32;
  uint32_t alignment = 1;
  uint64_t bytes = 0;
  bool external = false;
  std::vector<Operand> initializer;
};

/// `.reg .b32 %r<count>`
struct RegisterRange {
  Type type;
  uint64_t count;
};

/// The names declared between one pair of braces.
struct Scope {
  std::optional<uint32_t> parent;
  std::unordered_map<std::string_view, Type> registers;
  std::unordered_map<std::string_view, RegisterRange> registerRanges;
  /// A label names one statement and a `.branchtargets` list names labels.
  std::unordered_map<std::string_view, uint32_t> labels;
  std::unordered_map<std::string_view, std::vector<Operand>> branchTargets;
};

struct Entry {
  std::string_view name;
  std::vector<Variable> parameters;
  std::vector<Variable> variables;
  std::optional<std::array<uint32_t, 3>> maxThreads;
  std::optional<std::array<uint32_t, 3>> requiredThreads;
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
};

struct Module {
  int version = 0;          ///< 78 for ISA 7.8.
  int target = 0;           ///< 90 for sm_90.
  bool exactTarget = false; ///< As in sm_90a, which no later chip runs.
  std::vector<Variable> variables;
  std::vector<Entry> entries;
};

/// Throws an Error for text that is not PTX, or uses a directive that the simulator does not
/// support.
Module parse(std::string_view source);

/// The bits of a numeric literal used as a value of `type`, if it can be one.
std::optional<uint64_t> getLiteralBits(const Operand &literal, Type type);

} // namespace ptxsim::syntax
