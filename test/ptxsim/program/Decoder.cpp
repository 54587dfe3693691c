#include "program/Decoder.h"

#include "Error.h"

#include <algorithm>
#include <utility>

namespace ptxsim {

Decoder::Decoder(const syntax::Statement &statement, Symbols &symbols, Kernel &kernel, int target)
    : statement(statement), symbols(symbols), kernel(kernel), target(target) {
  std::string_view rest = statement.mnemonic;
  opcodeName = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(opcodeName.size()); !rest.empty();
       rest.remove_prefix(modifiers.back().size() + 1))
    modifiers.push_back(rest.substr(1, rest.find('.', 1) - 1));

  instruction.line = statement.line;
  if (statement.guard) {
    instruction.guarded = true;
    instruction.guardNegated = statement.guard->negated;
    instruction.guard = getRegister(*statement.guard, kPred, WidthRule::Exact).reg;
  }
}

void Decoder::requireTarget(int minTarget) const {
  if (target < minTarget)
    reject("needs .target sm_" + std::to_string(minTarget));
}

bool Decoder::hasModifier(std::string_view modifier) const {
  return std::find(modifiers.begin(), modifiers.end(), modifier) != modifiers.end();
}

bool Decoder::takeModifier(std::string_view modifier) {
  const auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

std::optional<int> Decoder::takeOneOf(Names choices) {
  for (const std::string_view &choice : choices)
    if (takeModifier(choice))
      return &choice - choices.begin();
  return std::nullopt;
}

int Decoder::requireOneOf(Names choices) {
  if (const std::optional<int> index = takeOneOf(choices))
    return *index;
  std::string list;
  for (const std::string_view choice : choices)
    list += (list.empty() ? "." : " or .") + std::string(choice);
  reject("supported only with " + list);
}

template <class Value>
std::optional<Value> Decoder::takeParsed(std::optional<Value> (*parse)(std::string_view)) {
  for (const std::string_view modifier : modifiers) {
    if (const std::optional<Value> value = parse(modifier)) {
      takeModifier(modifier);
      return value;
    }
  }
  return std::nullopt;
}

Type Decoder::takeType() {
  if (const std::optional<Type> type = takeParsed(Type::parse))
    return *type;
  rejectType();
}

Type Decoder::peekType() const { return Decoder(*this).takeType(); }

Space Decoder::takeSpace() { return takeParsed(parseSpace).value_or(Space::Generic); }

const Decoder::Operand &Decoder::peekOperand(size_t offset) const {
  if (offset >= getRemainingOperandCount())
    reject("too few operands");
  return statement.operands[operandsTaken + offset];
}

bool Decoder::isNextOperandPredicate() {
  const auto found = symbols.findRegister(peekOperand().name, statement.scope);
  return found && found->type == kPred;
}

const Decoder::Operand &Decoder::takeOperand() {
  const Operand &operand = peekOperand();
  ++operandsTaken;
  return operand;
}

std::span<const Decoder::Operand> Decoder::takeVector(size_t count) {
  const Operand &operand = takeOperand();
  const auto elements =
      operand.kind == Operand::Vector ? std::span(operand.elements) : std::span(&operand, 1);
  if (elements.size() != count)
    reject("expected a vector of " + std::to_string(count));
  return elements;
}

uint64_t Decoder::takeInteger() {
  const Operand &operand = takeOperand();
  if (operand.kind != Operand::Integer)
    reject("expected an integer literal");
  return operand.value;
}

void Decoder::addInput(const Operand &operand, Type type, WidthRule widthRule) {
  if (operand.kind == Operand::Name && !operand.negated)
    addNamedInput(operand, type, widthRule);
  else if (const std::optional<uint64_t> bits = syntax::getLiteralBits(operand, type))
    addLiteralInput(*bits, type);
  else
    reject("unsupported operand");
}

void Decoder::addNamedInput(const Operand &operand, Type type, WidthRule widthRule) {
  if (const auto found = symbols.findRegister(operand.name, statement.scope)) {
    checkWidth(operand, found->type, type, widthRule);
    pushInput(found->reg);
    if (type.bits == 64)
      pushInput(found->reg + 1);
  } else if (const SpecialRegister *special = findSpecialRegister(operand.name)) {
    checkWidth(operand, kB32, type, WidthRule::OrWider);
    pushInput(symbols.getSpecialRegister(*special));
  } else if (const auto variable = symbols.findVariable(operand.name)) {
    addLiteralInput(variable->address + operand.value, type);
  } else {
    reject("unknown name " + quoteText(operand.name));
  }
}

void Decoder::addLiteralInput(uint64_t value, Type type) {
  pushInput(symbols.getLiteralRegister(type == kPred ? value != 0 : value));
  if (type.bits == 64)
    pushInput(symbols.getLiteralRegister(value >> 32));
}

void Decoder::addOutput(const Operand &operand, Type type, WidthRule widthRule) {
  const bool sink = operand.name == "_";
  const Symbols::Register destination = sink ? Symbols::Register{symbols.createRegister(), type}
                                             : getRegister(operand, type, widthRule);
  pushOutput(destination.reg);
  if (destination.type.bits == 64)
    pushOutput(sink ? symbols.createRegister() : destination.reg + 1);
}

void Decoder::takePredicateInput() {
  Operand operand = takeOperand();
  instruction.mode.negate = std::exchange(operand.negated, false);
  addInput(operand, kPred);
}

void Decoder::takeOutputAndPredicate(Type type) {
  const Operand &operand = takeOperand();
  if (operand.kind == Operand::Pair) {
    addOutput(operand.elements[0], type);
    addOutput(operand.elements[1], kPred);
  } else {
    addOutput(operand, type);
    addUnusedOutput();
  }
}

int32_t Decoder::takeAddress(Space space) {
  const Operand &address = takeOperand();
  if (address.kind != Operand::Address)
    reject("expected an address");
  if (const auto base = symbols.findRegister(address.name, statement.scope)) {
    const auto offset = static_cast<int64_t>(address.value);
    if (base->type.bits < 32 || offset != static_cast<int32_t>(offset))
      reject("malformed address");
    pushInput(base->reg);
    pushInput(base->type.bits == 64 ? base->reg + 1 : symbols.getLiteralRegister(0));
    return static_cast<int32_t>(offset);
  }
  uint64_t base = 0;
  if (!address.name.empty()) {
    const auto variable = symbols.findVariable(address.name);
    if (!variable || variable->space != space)
      reject(quoteText(address.name) + " is not a " + std::string(getSpaceName(space)) +
             " variable");
    base = variable->address;
  }
  addLiteralInput(base + address.value, kB64);
  return 0;
}

std::optional<uint32_t> Decoder::takeParameterOffset(uint32_t bytes) {
  const Operand &address = peekOperand();
  if (address.kind != Operand::Address)
    return std::nullopt;
  const auto variable = symbols.findVariable(address.name);
  if (!variable || variable->space != Space::Param)
    return std::nullopt;
  const auto offset = kernel.parameterLayout.findOffset(variable->address + address.value, bytes);
  if (!offset || *offset % bytes != 0)
    return std::nullopt;
  takeOperand();
  return offset;
}

void Decoder::takeBranchTargets() {
  const std::string_view name = takeOperand().name;
  const std::vector<uint32_t> targets = symbols.findTargets(name, statement.scope);
  if (targets.empty())
    reject("unknown label " + quoteText(name));
  instruction.firstTarget = kernel.branchTargets.size();
  instruction.targetCount = targets.size();
  kernel.branchTargets.insert(kernel.branchTargets.end(), targets.begin(), targets.end());
}

void Decoder::reject(const std::string &reason) const {
  rejectPtx(statement.line, quoteText(statement.mnemonic) + ": " + reason);
}

Instruction Decoder::finish() const {
  if (!modifiers.empty())
    reject("unsupported modifier ." + std::string(modifiers.front()));
  if (getRemainingOperandCount() != 0)
    reject("too many operands");
  return instruction;
}

void Decoder::pushInput(RegisterIndex reg) {
  if (instruction.inputCount == instruction.inputs.size())
    reject("operands are too wide");
  instruction.inputs[instruction.inputCount++] = reg;
}

void Decoder::pushOutput(RegisterIndex reg) {
  if (instruction.outputCount == instruction.outputs.size())
    reject("results are too wide");
  instruction.outputs[instruction.outputCount++] = reg;
}

void Decoder::checkWidth(const Operand &operand, Type actual, Type expected,
                         WidthRule widthRule) const {
  const bool fits =
      widthRule == WidthRule::Exact ? actual.bits == expected.bits : actual.bits >= expected.bits;
  if (!fits || operand.value != 0)
    reject(quoteText(operand.name) + " does not fit an operand of " +
           std::to_string(expected.bits) + " bits");
}

Symbols::Register Decoder::getRegister(const Operand &operand, Type type, WidthRule widthRule) {
  const auto found = symbols.findRegister(operand.name, statement.scope);
  if (!found || operand.kind != Operand::Name)
    reject("expected a register, got " + quoteText(operand.name));
  checkWidth(operand, found->type, type, widthRule);
  return *found;
}

} // namespace ptxsim
