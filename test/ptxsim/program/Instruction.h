// A decoded instruction. All values are stored in vector registers of 32 bits by 32 lanes: a 64-bit
// value takes two vector registers, and literals and special registers have vector registers too,
// so handlers need only one kind of operand.
#pragma once

#include "ptx/Type.h"

#include <array>

namespace ptxsim {

inline constexpr int kWarpSize = 32;

using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

using RegisterIndex = uint32_t;

struct Instruction;
struct Warp;
using Handler = void (*)(const Instruction &, Warp &, LaneMask active);

/// How an instruction affects scheduling.
enum class Flow : uint8_t {
  Next,
  Branch, ///< Jumps to a target. The input, if any, is the target's index.
  Exit,
  Collective,   ///< Waits for the lanes in its last input, the member mask.
  WarpBarrier,  ///< The same, but those lanes may wait at another such instruction.
  BlockBarrier, ///< Inputs: barrier number, thread count or 0, predicate to count.
};

enum class Rounding : uint8_t { Nearest, Zero, Down, Up };

/// The modifiers that a handler reads at run time.
struct Mode {
  Rounding rounding = Rounding::Nearest;
  bool flush = false;
  bool saturate = false;
  bool finite = false; ///< .satfinite
  bool relu = false;
  bool propagateNan = false;
  bool aligned = false;
  bool negate = false;    ///< The predicate input is written `!p`.
  uint8_t operation = 0;  ///< Selects a variant of the opcode.
  uint32_t table = 0;     ///< A literal or truth table whose meaning depends on the opcode.
  uint32_t trueValue = 0; ///< The value that `set` writes for true.
};

/// The shape of a memory access.
struct Access {
  Space space = Space::Generic;
  uint8_t elementBytes = 0;
  uint8_t elements = 1;
  bool signExtend = false;
  bool strong = false; ///< Volatile or atomic, so it may be concurrent with others.

  uint32_t bytes() const { return elementBytes * elements; }
};

struct Instruction {
  Handler execute = nullptr;
  Flow flow = Flow::Next;
  bool guarded = false;
  bool guardNegated = false;
  bool startsBlock = false;
  uint8_t inputCount = 0;
  uint8_t outputCount = 0;
  RegisterIndex guard = 0;
  Mode mode;
  std::array<RegisterIndex, 11> inputs{};
  std::array<RegisterIndex, 8> outputs{};
  Access access;
  /// Added to the addresses in the inputs. Only cp.async has two.
  std::array<int32_t, 2> offsets{};
  /// The handler that `execute` wraps, for directed rounding.
  Handler inner = nullptr;
  /// A slice of Kernel::branchTargets.
  uint32_t firstTarget = 0;
  uint32_t targetCount = 0;
  /// Diverged lanes run in order of rank, which makes them reconverge.
  uint32_t rank = 0;
  uint32_t line = 0;
};

} // namespace ptxsim
