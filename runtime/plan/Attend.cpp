#include "plan/Attend.h"

#include "plan/Code.h"
#include "plan/Geometry.h"
#include "plan/HostSequence.h"
#include "support/Error.h"
#include "support/Math.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace readkv {
namespace {

/// Loads and validates entry `index` of query_starts. `previous` is the entry before it.
int64_t loadQueryStart(const readkv_array &starts, int64_t index, int64_t previous,
                       int64_t tokens) {
  const int64_t start = loadElement(starts, index);
  require(start >= previous && start <= tokens,
          "query_starts[{}] must be from {} to the {} queries, but is {}", index, previous, tokens,
          start);
  return start;
}

/// The oldest token that the query at `position` sees.
int64_t getFirstVisibleToken(const HostSequence &sequence, const readkv_attend_options &options,
                             int64_t position) {
  return options.window > 0 ? std::max(sequence.start, position + 1 - options.window)
                            : sequence.start;
}

/// Summed over the sequence's last `queries` positions.
int64_t countVisibleTokens(const HostSequence &sequence, const readkv_attend_options &options,
                           int64_t queries) {
  int64_t visibleTokens = 0;
  for (int64_t position = sequence.length - queries; position < sequence.length; ++position) {
    const int64_t end = options.non_causal ? sequence.length : position + 1;
    visibleTokens += std::max<int64_t>(end - getFirstVisibleToken(sequence, options, position), 0);
  }
  return visibleTokens;
}

/// Validates the indices of a call in host memory, and returns the maximum length. Pages that are
/// visible to no query may have been freed.
int64_t checkHostSequences(const readkv_cache &cache, const PageLayout &layout,
                           const readkv_attend_options &options, int64_t tokens) {
  const bool packed = isPresent(options.query_starts);
  int64_t begin = packed ? loadQueryStart(options.query_starts, 0, 0, tokens) : 0;
  int64_t maxLength = 0;
  int64_t visibleTokens = 0;
  for (int64_t index = 0; index < cache.lengths.sizes[0]; ++index) {
    const HostSequence sequence(cache, layout, index);
    const int64_t end =
        packed ? loadQueryStart(options.query_starts, index + 1, begin, tokens) : begin + tokens;
    const int64_t queries = end - std::exchange(begin, end);
    if (queries == 0)
      continue;
    maxLength = std::max(maxLength, sequence.length);
    sequence.checkPagesFrom(getFirstVisibleToken(sequence, options, sequence.length - queries));
    if (options.total_tokens > 0)
      visibleTokens += countVisibleTokens(sequence, options, queries);
  }
  require(visibleTokens <= options.total_tokens,
          "total_tokens must be at least the {} tokens that the queries see, but is {}",
          visibleTokens, options.total_tokens);
  return maxLength;
}

} // namespace

Bounds AttendKernel::computeBounds(const readkv_attend_options &options, int64_t tokens) const {
  require(options.window >= 0, "window must be positive, or 0 for none, but is {}", options.window);
  requireRange(nonCausal.name, options.non_causal, 0, 1);
  require(options.total_tokens >= 0, "total_tokens must be positive, or 0 for none, but is {}",
          options.total_tokens);

  Bounds bounds = getPlanBounds();
  if (options.window > 0) {
    // A work item spans from the window of its first query to the last visible token.
    const int64_t queryCount =
        options.non_causal ? tokens : std::min<int64_t>(plan.query_block, tokens);
    bounds.itemTokens = options.window + std::max<int64_t>(queryCount - 1, 0);
  }
  if (options.total_tokens > 0) {
    const int64_t total = std::min(options.total_tokens, Bounds::kNone / plan.kv_heads);
    bounds.itemTokens = std::min(bounds.itemTokens, total);
    bounds.totalTokens = total * plan.kv_heads;
  }
  return bounds;
}

size_t AttendKernel::computeWorkspaceSize(const CallSize &size,
                                          const readkv_attend_options &options) const {
  return kernel->computeWorkspaceSize(createShapeArguments(size, plan.q_heads, queries, output),
                                      computeBounds(options, size.tokens));
}

void AttendKernel::setRatesOrTolerance(Arguments &arguments,
                                       const readkv_attend_options &options) const {
  if (tolerance) {
    require(options.tolerance > 0 && options.tolerance <= std::numeric_limits<float>::max(),
            "tolerance must be positive and finite, but is {}", options.tolerance);
    return arguments.setScalar(*tolerance, static_cast<float>(options.tolerance));
  }
  const int minBits = getMinReadBits(plan.reader, getLayout().code);
  requireRange(keyBits->name, options.key_bits, minBits, plan.key_stored_bits);
  requireRange(valueBits->name, options.value_bits, minBits, plan.value_stored_bits);
  arguments.setScalar(*keyBits, options.key_bits);
  arguments.setScalar(*valueBits, options.value_bits);
}

void AttendKernel::setScalars(Arguments &arguments, const readkv_attend_options &options) const {
  setRatesOrTolerance(arguments, options);
  require(std::isfinite(options.scale), "scale must be finite, but is {}", options.scale);
  require(std::isfinite(options.softcap) && options.softcap >= 0,
          "softcap must be finite and positive, or 0 for none, but is {}", options.softcap);
  arguments.setScalar(scale, options.scale);
  arguments.setScalar(softcap, options.softcap);
  arguments.setScalar(window, options.window);
  arguments.setScalar(nonCausal, options.non_causal);
  requireRange("recent", options.recent, 0, READKV_MAX_RECENT);
  require(recent || options.recent == 0, "recent needs the adaptive reader, but is {}",
          options.recent);
  if (recent)
    arguments.setScalar(*recent, static_cast<int32_t>(options.recent));
}

void AttendKernel::setInputs(Arguments &arguments, const readkv_attend_options &options,
                             const Extents &extents) const {
  if (isPresent(options.sinks))
    arguments.setArray(sinks, options.sinks, {plan.q_heads});
  if (isPresent(options.alibi))
    arguments.setArray(alibi, options.alibi, {plan.q_heads});
  requireIffOption("mask", options.mask, "mask", plan.mask);
  if (!plan.mask)
    return;
  arguments.setArray(*mask, options.mask, {extents.batch, plan.q_heads, extents.tokens, kAny});
  requireCapacity(mask->name, options.mask, 3, extents.maxLength);
  require(getBudget(plan) != READKV_BUDGET_POOLED || plan.q_heads == 1 ||
              options.mask.strides[1] == 0,
          "pooled budgets need one mask for all heads, so dimension 1 of mask must have stride 0, "
          "but has {}",
          options.mask.strides[1]);
}

void AttendKernel::setOptionalOutputs(Arguments &arguments, const readkv_attend_options &options,
                                      const Extents &extents) const {
  const auto [batch, tokens, maxLength] = extents;
  if (isPresent(options.lse))
    arguments.setOutput(lse, options.lse, {batch, plan.q_heads, tokens});
  if (isPresent(options.key_depths))
    arguments.setOutput(keyDepths, options.key_depths,
                        {batch, tokens, plan.kv_heads, plan.key_dim});
  if (isPresent(options.value_depths)) {
    arguments.setOutput(valueDepths, options.value_depths, {batch, tokens, plan.kv_heads, kAny});
    requireCapacity(valueDepths.name, options.value_depths, 3, maxLength);
  }
  if (isPresent(options.bits_read))
    arguments.setOutput(bitsRead, options.bits_read, {batch, tokens, plan.kv_heads, 2});
  if (!isPresent(options.page_key_depths))
    return;
  require(pageKeyDepths != nullptr, "page_key_depths needs a plan with READKV_READER_TOLERANCE");
  arguments.setOutput(*pageKeyDepths, options.page_key_depths,
                      {batch, tokens, plan.kv_heads, kAny, plan.key_dim});
  requireCapacity(pageKeyDepths->name, options.page_key_depths, 3,
                  ceilDiv(maxLength, getLayout().pageTokens));
}

void AttendKernel::run(const Call &call, const readkv_array &queryArray,
                       const readkv_array &outputArray,
                       const readkv_attend_options &options) const {
  Arguments arguments(kernel->getLaunchData());
  setPagePool(arguments, call);
  const int64_t sequenceCount = setSequences(arguments, call.cache);
  const bool packed = isPresent(options.query_starts);
  if (packed) {
    require(queryStarts != nullptr, "query_starts needs a query_block of 1, but the plan has {}",
            plan.query_block);
    arguments.setArray(*queryStarts, options.query_starts, {sequenceCount + 1});
  }
  const int64_t batch = packed ? 1 : sequenceCount;
  arguments.setArray(queries, queryArray, {batch, plan.q_heads, kAny, plan.key_dim});
  const int64_t tokens = getTokenCount(queries, queryArray);
  arguments.setOutput(output, outputArray, {batch, plan.q_heads, tokens, plan.value_dim});
  arguments.setArray(keyBasis, call.profile.key.basis);
  arguments.setArray(valueDecoder, call.profile.value.decoder);

  const Bounds bounds = computeBounds(options, tokens);
  setScalars(arguments, options);
  const Extents extents{
      batch, tokens, isOnHost() ? checkHostSequences(call.cache, getLayout(), options, tokens) : 0};
  setInputs(arguments, options, extents);
  setOptionalOutputs(arguments, options, extents);
  kernel->launch(arguments, bounds, call.execution);
}

} // namespace readkv
