#include "plan/Geometry.h"

#include "kernel/LaunchChunks.h"
#include "plan/Code.h"
#include "profile/Rates.h"
#include "support/Error.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace readkv {

void checkKernelSet(uint32_t kernels) {
  require(kernels != 0 && kernels <= READKV_KERNEL_ALL,
          "kernels must be a non-empty set of READKV_KERNEL_ flags, but is {}", kernels);
}

readkv_budget getBudget(const readkv_plan_options &options) {
  return options.pooled ? READKV_BUDGET_POOLED : options.budget;
}

readkv_plan_options resolveStoredBits(readkv_plan_options options) {
  if (options.compact)
    options.key_stored_bits = 8, options.value_stored_bits = 4;
  return options;
}

readkv_bit_pair getStoredBitPair(const readkv_plan_options &options) {
  return options.compact ? kCompactBits
                         : readkv_bit_pair{static_cast<double>(options.key_stored_bits),
                                           static_cast<double>(options.value_stored_bits)};
}

readkv_plan_options getPlanDefaults() {
  readkv_plan_options defaults{};
  defaults.key_stored_bits = 8;
  defaults.value_stored_bits = 8;
  defaults.dtype = READKV_F32;
  defaults.kernels = READKV_KERNEL_ALL & ~READKV_KERNEL_MERGE;
  defaults.query_block = 1;
  defaults.workspace_limit = kDefaultWorkspaceLimit;
  return defaults;
}

readkv_attend_options createAttendDefaults(const readkv_plan_options &options) {
  readkv_attend_options defaults{};
  defaults.size = sizeof defaults;
  defaults.key_bits = options.key_stored_bits;
  defaults.value_bits = options.value_stored_bits;
  defaults.tolerance = READKV_DEFAULT_TOLERANCE;
  defaults.scale = static_cast<float>(1 / std::sqrt(options.key_dim));
  return defaults;
}

int32_t getMaxQueryBlock(int32_t groupSize) {
  // A kernel's matrices have one row for each query head and token of a block.
  constexpr int32_t kMaxMatrixRows = 64;
  constexpr int32_t kMaxQueryBlock = 16;
  return std::clamp(kMaxMatrixRows / std::max(groupSize, 1), 1, kMaxQueryBlock);
}

std::vector<nlohmann::json> createKernelRequests(const readkv_plan_options &requested) {
  const readkv_plan_options options = resolveStoredBits(requested);
  checkKernelSet(options.kernels);
  const readkv_dtype dtype = options.dtype;
  require(dtype == READKV_F32 || dtype == READKV_F16 || dtype == READKV_BF16,
          "dtype must be READKV_F32, READKV_F16 or READKV_BF16, but is {}",
          static_cast<int>(dtype));

  requireRange("reader", static_cast<int>(options.reader), 0, READKV_READER_TOLERANCE);
  requireRange("code", static_cast<int>(options.code), 0, READKV_CODE_LLOYD);
  requireRange("budget", static_cast<int>(options.budget), 0, READKV_BUDGET_POOLED);
  for (const auto &[name, flag] : {std::pair{"pooled", options.pooled},
                                   {"mask", options.mask},
                                   {"slots", options.slots},
                                   {"rope", options.rope}})
    requireRange(name, flag, 0, 1);
  requireRange("compact", options.compact, 0, 1);
  require(!(options.kernels & READKV_KERNEL_MERGE) || options.q_heads > 0,
          "q_heads must be positive to merge, but is {}", options.q_heads);

  const readkv_code code =
      options.code == READKV_CODE_AUTO
          ? resolveCode(options.code, getStoredBitPair(options), /*hasTokenScales=*/true)
          : options.code;
  std::vector<nlohmann::json> kernels;
  // A request omits the options that its kernel ignores, so that more plans share the kernel.
  const auto add = [&](uint32_t flag, nlohmann::json kernel) {
    kernel.update({{"code", getCodeName(code)},
                   {"kv_heads", options.kv_heads},
                   {"key_dim", options.key_dim},
                   {"value_dim", options.value_dim},
                   {"key_stored_bits", options.key_stored_bits},
                   {"value_stored_bits", options.value_stored_bits}});
    if (options.compact)
      kernel["compact"] = true;
    if (options.kernels & flag)
      kernels.push_back(std::move(kernel));
  };
  constexpr const char *kReaders[] = {"adaptive", "restricted", "full", "tolerance"};
  constexpr const char *kBudgets[] = {"split", "head", "pooled"};
  const std::string_view type = ElementType::find(dtype)->name;
  nlohmann::json attend = {{"name", "attend"},
                           {"dtype", type},
                           {"q_heads", options.q_heads},
                           {"reader", kReaders[options.reader]},
                           {"budget", kBudgets[getBudget(options)]},
                           {"query_block", options.query_block},
                           {"mask", options.mask != 0}};
  if (options.depth_rule) {
    require(options.reader == READKV_READER_ADAPTIVE,
            "depth_rule needs the adaptive reader, but reader is {}", kReaders[options.reader]);
    attend["depth_rule"] = options.depth_rule;
  }
  add(READKV_KERNEL_ATTEND, std::move(attend));
  add(READKV_KERNEL_APPEND, {{"name", "append"},
                             {"dtype", type},
                             {"slots", options.slots != 0},
                             {"rope", options.rope != 0}});
  add(READKV_KERNEL_DEQUANTIZE, {{"name", "dequantize"}});
  add(READKV_KERNEL_MERGE, {{"name", "merge"}, {"dtype", type}});
  return kernels;
}

} // namespace readkv
