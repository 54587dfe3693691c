#include "program/Module.h"

#include "Error.h"
#include "ops/Opcodes.h"
#include "program/ControlFlow.h"

#include <cstring>

namespace ptxsim {
namespace {

constexpr uint32_t kMaxStaticSharedBytes = 48 * 1024;

void initializeVariable(const syntax::Variable &variable, std::byte *storage) {
  const size_t elementBytes = variable.type.bytes();
  if (variable.external || variable.initializer.size() * elementBytes > variable.bytes)
    rejectPtx(variable.line, quoteText(variable.name) + " is external or has too many values");
  std::memset(storage, 0, variable.bytes);
  for (const syntax::Operand &element : variable.initializer) {
    const std::optional<uint64_t> bits = syntax::getLiteralBits(element, variable.type);
    if (!bits)
      rejectPtx(variable.line, "unsupported initializer of " + quoteText(variable.name));
    std::memcpy(storage, &*bits, elementBytes);
    storage += elementBytes;
  }
}

Kernel decodeKernel(const syntax::Module &module, const syntax::Entry &entry,
                    const GlobalAddresses &globals) {
  Kernel kernel;
  kernel.name = entry.name;
  kernel.maxThreads = entry.maxThreads;
  kernel.requiredThreads = entry.requiredThreads;

  Symbols symbols(module, entry, globals, kernel);
  for (const syntax::Statement &statement : entry.statements) {
    Decoder decoder(statement, symbols, kernel, module.target);
    decodeOpcode(decoder);
    kernel.code.push_back(decoder.finish());
  }
  // The implicit return at the end of the kernel.
  kernel.code.emplace_back().flow = Flow::Exit;

  if (kernel.sharedLayout.bytes() > kMaxStaticSharedBytes)
    throw Error(Status::InvalidPtx, "kernel " + kernel.name + " has " +
                                        std::to_string(kernel.sharedLayout.bytes()) +
                                        " bytes of static shared memory, more than 48 KB");

  const std::vector<BasicBlock> blocks = findBasicBlocks(kernel);
  rankInstructions(kernel, blocks);
  allocateRegisters(kernel, blocks);
  return kernel;
}

} // namespace

Module::Module(const syntax::Module &source, GlobalMemory &memory) {
  GlobalAddresses globals;
  for (const syntax::Variable &variable : source.variables) {
    if (variable.space != Space::Global && variable.space != Space::Const)
      continue;
    variables.push_back(memory.allocate(variable.bytes, variable.space));
    initializeVariable(variable, variables.back()->storage.get());
    globals.emplace(variable.name, variables.back()->address);
  }
  for (const syntax::Entry &entry : source.entries)
    decoded.push_back(decodeKernel(source, entry, globals));
}

} // namespace ptxsim
