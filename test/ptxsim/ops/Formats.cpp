#include "ops/Formats.h"

#include <cfenv>
#include <utility>

namespace ptxsim {
namespace {

void executeRounded(const Instruction &instruction, Warp &warp, LaneMask active) {
  constexpr int kHostModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kHostModes[static_cast<int>(instruction.mode.rounding)]);
  instruction.inner(instruction, warp, active);
  std::fesetround(FE_TONEAREST);
}

} // namespace

bool takeRounding(Decoder &decoder) {
  const std::optional<int> rounding = decoder.takeOneOf({"rn", "rz", "rm", "rp"});
  decoder.instruction.mode.rounding = static_cast<Rounding>(rounding.value_or(0));
  return rounding.has_value();
}

void useHostRounding(Instruction &instruction) {
  if (instruction.mode.rounding != Rounding::Nearest)
    instruction.inner = std::exchange(instruction.execute, executeRounded);
}

} // namespace ptxsim
