#pragma once

#include "program/Kernel.h"
#include "ptx/Syntax.h"

namespace ptxsim {

/// The addresses of a module's global and constant variables.
using GlobalAddresses = std::unordered_map<std::string_view, uint64_t>;

/// Assigns vector registers and addresses to the names and literals of one entry, at first use.
class Symbols {
public:
  struct Register {
    RegisterIndex reg; ///< A 64-bit register also occupies the next index.
    Type type;
  };
  struct Variable {
    Space space;
    uint64_t address;
  };

  Symbols(const syntax::Module &module, const syntax::Entry &entry, const GlobalAddresses &globals,
          Kernel &kernel);

  std::optional<Register> findRegister(std::string_view name, uint32_t scope);
  std::optional<Variable> findVariable(std::string_view name);
  /// The statements that a label or a list of branch targets names; none if it is undefined.
  std::vector<uint32_t> findTargets(std::string_view name, uint32_t scope) const;

  RegisterIndex getLiteralRegister(uint32_t value);
  RegisterIndex getSpecialRegister(const SpecialRegister &special);
  RegisterIndex createRegister() { return kernel.registerCount++; }

private:
  Variable allocateVariable(const syntax::Variable &variable);

  const syntax::Module &module;
  const syntax::Entry &entry;
  const GlobalAddresses &globals;
  Kernel &kernel;
  std::vector<std::unordered_map<std::string_view, Register>> registersByScope;
  std::unordered_map<std::string_view, Variable> variables;
  std::unordered_map<uint32_t, RegisterIndex> literals;
};

} // namespace ptxsim
