#include "program/Symbols.h"

#include "Error.h"

#include <charconv>
#include <memory>

namespace ptxsim {
namespace {

std::optional<Type> findDeclaredType(const syntax::Scope &scope, std::string_view name) {
  if (const auto single = scope.registers.find(name); single != scope.registers.end())
    return single->second;
  const size_t prefixLength = name.find_last_not_of("0123456789") + 1;
  const auto range = scope.registerRanges.find(name.substr(0, prefixLength));
  if (range == scope.registerRanges.end())
    return std::nullopt;
  uint64_t index = range->second.count;
  std::from_chars(std::to_address(name.begin() + prefixLength), std::to_address(name.end()), index);
  return index < range->second.count ? std::optional(range->second.type) : std::nullopt;
}

} // namespace

Symbols::Symbols(const syntax::Module &module, const syntax::Entry &entry,
                 const GlobalAddresses &globals, Kernel &kernel)
    : module(module), entry(entry), globals(globals), kernel(kernel),
      registersByScope(entry.scopes.size()) {
  for (const syntax::Variable &parameter : entry.parameters) {
    variables.emplace(parameter.name, allocateVariable(parameter));
    const auto bytes = static_cast<uint32_t>(parameter.bytes);
    kernel.parameters.push_back({kernel.parameterLayout.bytes() - bytes, bytes});
  }
}

std::optional<Symbols::Register> Symbols::findRegister(std::string_view name, uint32_t scope) {
  for (std::optional<uint32_t> scopeIndex = scope; scopeIndex;
       scopeIndex = entry.scopes[*scopeIndex].parent) {
    auto &cache = registersByScope[*scopeIndex];
    if (const auto found = cache.find(name); found != cache.end())
      return found->second;
    if (const std::optional<Type> type = findDeclaredType(entry.scopes[*scopeIndex], name)) {
      const Register added{createRegister(), *type};
      if (type->bits == 64)
        createRegister();
      return cache.emplace(name, added).first->second;
    }
  }
  return std::nullopt;
}

std::optional<Symbols::Variable> Symbols::findVariable(std::string_view name) {
  if (const auto found = variables.find(name); found != variables.end())
    return found->second;
  for (const auto *declarations : {&entry.variables, &module.variables})
    for (const syntax::Variable &variable : *declarations)
      if (variable.name == name)
        return variables.emplace(name, allocateVariable(variable)).first->second;
  return std::nullopt;
}

Symbols::Variable Symbols::allocateVariable(const syntax::Variable &variable) {
  const Space space = variable.space;
  if (space == Space::Global || space == Space::Const) {
    const auto found = globals.find(variable.name);
    if (found == globals.end())
      rejectPtx(variable.line, quoteText(variable.name) + " must be declared outside the kernel");
    return {space, found->second};
  }
  if (space == Space::Shared && variable.external)
    return {space, Layout::getDynamicAddress()};
  Layout &layout = space == Space::Shared  ? kernel.sharedLayout
                   : space == Space::Local ? kernel.localLayout
                                           : kernel.parameterLayout;
  if (layout.bytes() + variable.bytes > Layout::kMaxBytes)
    rejectPtx(variable.line, quoteText(variable.name) + " is too large");
  return {space, layout.add(variable.bytes, variable.alignment)};
}

std::vector<uint32_t> Symbols::findTargets(std::string_view name, uint32_t scope) const {
  for (std::optional<uint32_t> scopeIndex = scope; scopeIndex;
       scopeIndex = entry.scopes[*scopeIndex].parent) {
    const syntax::Scope &names = entry.scopes[*scopeIndex];
    if (const auto label = names.labels.find(name); label != names.labels.end())
      return {label->second};
    if (const auto list = names.branchTargets.find(name); list != names.branchTargets.end()) {
      std::vector<uint32_t> targets;
      for (const syntax::Operand &label : list->second) {
        const std::vector<uint32_t> target = findTargets(label.name, *scopeIndex);
        if (target.size() != 1)
          return {};
        targets.push_back(target.front());
      }
      return targets;
    }
  }
  return {};
}

RegisterIndex Symbols::getLiteralRegister(uint32_t value) {
  const auto [found, added] = literals.try_emplace(value, kernel.registerCount);
  if (added)
    kernel.fixedRegisters.push_back({createRegister(), nullptr, value});
  return found->second;
}

RegisterIndex Symbols::getSpecialRegister(const SpecialRegister &special) {
  for (const FixedRegister &fixed : kernel.fixedRegisters)
    if (fixed.special == &special)
      return fixed.reg;
  kernel.fixedRegisters.push_back({createRegister(), &special, 0});
  return kernel.fixedRegisters.back().reg;
}

} // namespace ptxsim
