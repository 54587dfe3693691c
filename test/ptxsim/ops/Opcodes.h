// Each file in ops/ ends with its table of opcodes. They cover kernels with 64-bit addresses, as
// LLVM 22 and nvcc 13 emit them. Anything else fails at module load: function calls, carry
// arithmetic, slct, tf32, 8-bit floats, bar.arrive, mbarrier, clusters, bulk copies, wgmma,
// textures and clocks.
#pragma once

#include "program/Decoder.h"

namespace ptxsim {

struct Opcode {
  std::string_view name;
  void (*decode)(Decoder &);
};

/// Fills in the decoder's instruction, or rejects it.
void decodeOpcode(Decoder &decoder);

std::span<const Opcode> getIntegerOpcodes();
/// If an integer opcode has the same name, the instruction's type selects between them.
std::span<const Opcode> getFloatOpcodes();
std::span<const Opcode> getBitOpcodes();
std::span<const Opcode> getCompareOpcodes();
std::span<const Opcode> getConvertOpcodes();
std::span<const Opcode> getMoveOpcodes();
std::span<const Opcode> getMemoryOpcodes();
std::span<const Opcode> getAtomicOpcodes();
std::span<const Opcode> getAsyncCopyOpcodes();
std::span<const Opcode> getCollectiveOpcodes();
std::span<const Opcode> getMatrixOpcodes();
std::span<const Opcode> getControlOpcodes();

/// The handler of an instruction that has no effect in the simulator, such as a prefetch.
inline void doNothing(const Instruction &, Warp &, LaneMask) {}

} // namespace ptxsim
