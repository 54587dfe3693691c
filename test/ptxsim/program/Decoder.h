#pragma once

#include "program/Symbols.h"

#include <initializer_list>

namespace ptxsim {

/// Decodes one statement into an Instruction. An opcode's function consumes the modifiers and
/// operands that it supports, and the module is rejected if any remain.
class Decoder {
public:
  using Operand = syntax::Operand;
  using Names = std::initializer_list<std::string_view>;

  /// Loads, stores and conversions may name a register wider than their type.
  enum class WidthRule { Exact, OrWider };

  Decoder(const syntax::Statement &statement, Symbols &symbols, Kernel &kernel, int target);

  std::string_view getOpcode() const { return opcodeName; }
  void requireTarget(int minTarget) const;

  bool hasModifier(std::string_view modifier) const;
  bool takeModifier(std::string_view modifier);
  void require(std::string_view modifier) { requireOneOf({modifier}); }
  /// Returns the index of the choice that was present.
  std::optional<int> takeOneOf(Names choices);
  int requireOneOf(Names choices);
  /// The first type not yet taken.
  Type takeType();
  /// Returns the same type without consuming it.
  Type peekType() const;
  Space takeSpace();

  size_t getRemainingOperandCount() const { return statement.operands.size() - operandsTaken; }
  const Operand &peekOperand(size_t offset = 0) const;
  bool isNextOperandPredicate();
  const Operand &takeOperand();
  /// The elements of the next operand, which needs no braces if `count` is 1.
  std::span<const Operand> takeVector(size_t count);
  uint64_t takeInteger();

  void addInput(const Operand &operand, Type type, WidthRule widthRule = WidthRule::Exact);
  void addOutput(const Operand &operand, Type type, WidthRule widthRule = WidthRule::Exact);
  void addLiteralInput(uint64_t value, Type type = kB32);
  /// Adds an output that is never read.
  void addUnusedOutput() { pushOutput(symbols.createRegister()); }
  void takeInput(Type type, WidthRule widthRule = WidthRule::Exact) {
    addInput(takeOperand(), type, widthRule);
  }
  void takeOutput(Type type, WidthRule widthRule = WidthRule::Exact) {
    addOutput(takeOperand(), type, widthRule);
  }
  /// `p` or `!p`, which sets Mode::negate.
  void takePredicateInput();
  /// `d` or `d|p`. Adds both outputs in either case.
  void takeOutputAndPredicate(Type type);
  /// Adds two inputs, the address's low and high vector registers, and returns its offset.
  int32_t takeAddress(Space space);
  void takeBranchTargets();
  /// The offset of the next operand in the parameter buffer, if it names a parameter that contains
  /// `bytes` bytes there.
  std::optional<uint32_t> takeParameterOffset(uint32_t bytes);

  [[noreturn]] void reject(const std::string &reason) const;
  [[noreturn]] void rejectType() const { reject("unsupported type"); }

  /// Rejects any modifier or operand that was not consumed.
  Instruction finish() const;

  Instruction instruction;

private:
  template <class Value>
  std::optional<Value> takeParsed(std::optional<Value> (*)(std::string_view));
  void pushInput(RegisterIndex reg);
  void pushOutput(RegisterIndex reg);
  void addNamedInput(const Operand &operand, Type type, WidthRule widthRule);
  void checkWidth(const Operand &operand, Type actual, Type expected, WidthRule widthRule) const;
  Symbols::Register getRegister(const Operand &operand, Type type, WidthRule widthRule);

  const syntax::Statement &statement;
  Symbols &symbols;
  Kernel &kernel;
  int target;
  std::string_view opcodeName;
  std::vector<std::string_view> modifiers;
  size_t operandsTaken = 0;
};

} // namespace ptxsim
