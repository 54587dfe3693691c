// Converts a plan's options to compiler requests.
#pragma once

#include "readkv/readkv.h"

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <vector>

namespace readkv {

/// Rejects an empty set and unknown flags.
void checkKernelSet(uint32_t kernels);

/// The budget that `pooled` and `budget` select together.
readkv_budget getBudget(const readkv_plan_options &options);

/// `options` with the maximum stored bits of a channel, if `compact` is set.
readkv_plan_options resolveStoredBits(readkv_plan_options options);

/// The mean bits that `options` store.
readkv_bit_pair getStoredBitPair(const readkv_plan_options &options);

readkv_plan_options getPlanDefaults();
/// For `options` from resolveStoredBits.
readkv_attend_options createAttendDefaults(const readkv_plan_options &options);

/// See readkv_get_max_query_block.
int32_t getMaxQueryBlock(int32_t groupSize);

/// The `kernel` object of a request, for each of `options.kernels`. The compiler validates the
/// geometry.
std::vector<nlohmann::json> createKernelRequests(const readkv_plan_options &options);

} // namespace readkv
