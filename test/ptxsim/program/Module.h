#pragma once

#include "machine/GlobalMemory.h"
#include "program/Symbols.h"

namespace ptxsim {

/// A loaded module: its kernels, decoded, and the device memory of its variables.
class Module {
public:
  Module(const syntax::Module &source, GlobalMemory &memory);

  const std::vector<Kernel> &getKernels() const { return decoded; }

private:
  std::vector<GlobalMemory::Handle> variables;
  std::vector<Kernel> decoded;
};

} // namespace ptxsim
