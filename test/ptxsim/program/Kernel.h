#pragma once

#include "program/Instruction.h"
#include "program/Layout.h"

#include <span>
#include <string>

namespace ptxsim {

using Dim3 = std::array<uint32_t, 3>;

inline uint64_t getVolume(const Dim3 &extent) {
  return uint64_t{extent[0]} * extent[1] * extent[2];
}

/// A thread's position in a launch, which determines its special registers.
struct ThreadPosition {
  Dim3 grid;
  Dim3 blockShape;
  Dim3 block;
  uint32_t thread; ///< Linear, within the block.
  uint32_t dynamicSharedBytes;
};

struct SpecialRegister {
  std::string_view name;
  uint32_t (*read)(const ThreadPosition &);
  bool variesByBlock = false;
};

/// Null if `name` is not a supported special register.
const SpecialRegister *findSpecialRegister(std::string_view name);

/// The coordinates of the `index`th element of `extent`, x fastest.
Dim3 delinearize(uint64_t index, const Dim3 &extent);

/// A vector register that no instruction writes: a special register, or else a literal.
struct FixedRegister {
  RegisterIndex reg;
  const SpecialRegister *special;
  uint32_t literal;
};

struct Parameter {
  uint32_t offset;
  uint32_t bytes;
};

/// A decoded `.entry`.
struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  std::vector<uint32_t> branchTargets;

  uint32_t registerCount = 0;
  std::vector<FixedRegister> fixedRegisters;
  /// The vector registers that some path reads before writing. No other register can expose a stale
  /// value.
  std::vector<RegisterIndex> uninitializedRegisters;

  std::vector<Parameter> parameters;
  Layout parameterLayout;
  Layout sharedLayout;
  Layout localLayout;

  std::optional<Dim3> maxThreads;
  std::optional<Dim3> requiredThreads;

  std::span<const uint32_t> getTargets(const Instruction &branch) const {
    return std::span(branchTargets).subspan(branch.firstTarget, branch.targetCount);
  }
};

} // namespace ptxsim
