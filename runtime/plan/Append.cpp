#include "plan/Append.h"

#include "plan/HostSequence.h"
#include "readkv/Dialect/Limits.h"
#include "support/Error.h"

namespace readkv {

void checkAppendCount(int64_t sequence, int64_t count, int64_t tokens) {
  require(count >= 0 && count <= tokens,
          "counts[{}] must be from 0 to the {} tokens of keys, but is {}", sequence, tokens, count);
}

size_t AppendKernel::computeWorkspaceSize(const CallSize &size) const {
  return kernel->computeWorkspaceSize(createShapeArguments(size, plan.kv_heads, keys, values),
                                      getPlanBounds());
}

void AppendKernel::setCounts(Arguments &arguments, const readkv_cache &cache,
                             const readkv_array &countArray, int64_t batch, int64_t tokens) const {
  if (isPresent(countArray))
    arguments.setArray(*counts, countArray, {batch});
  if (!isOnHost())
    return;
  for (int64_t index = 0; index < batch; ++index) {
    const HostSequence sequence(cache, getLayout(), index);
    const int64_t count = isPresent(countArray) ? loadElement(countArray, index) : tokens;
    checkAppendCount(index, count, tokens);
    if (sequence.length == 0)
      continue;
    require(sequence.length >= count,
            "lengths[{}] must include the {} new tokens, or be 0 to skip the sequence, but is {}",
            index, count, sequence.length);
    sequence.checkPagesFrom(sequence.length - count);
  }
}

void AppendKernel::setSlots(Arguments &arguments, const readkv_cache &cache,
                            const readkv_array &slotArray, int64_t batch, int64_t tokens) const {
  arguments.setArray(*slots, slotArray, {batch, tokens});
  requireRange("the batch size", batch, 0, READKV_MAX_ROWS);
  const int64_t slotCount = cache.pages.sizes[0] * getLayout().pageTokens;
  using mlir::readkv::kMaxPosition; // The kernel stores a slot as a position.
  require(slotCount <= kMaxPosition, "with slots, pages may hold at most {} tokens, but hold {}",
          kMaxPosition, slotCount);
  if (!isOnHost())
    return;
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    for (int64_t token = 0; token < tokens; ++token) {
      const int64_t slot = loadElement<int64_t>(slotArray, sequence, token);
      require(slot >= -1 && slot < slotCount,
              "slots[{}][{}] must be from 0 to {}, or -1 to skip the token, but is {}", sequence,
              token, slotCount - 1, slot);
    }
  }
}

void AppendKernel::setRope(Arguments &arguments, const readkv_append_options &options,
                           int64_t batch, int64_t tokens) const {
  arguments.setArray(*cos, options.cos, {batch, tokens, kAny});
  const int64_t rotated = options.cos.sizes[2];
  require(rotated % 2 == 0 && rotated <= plan.key_dim,
          "cos must have an even number of channels, at most {}, but has {}", plan.key_dim,
          rotated);
  arguments.setArray(*sin, options.sin, {batch, tokens, rotated});
  requireRange(interleaved->name, options.interleaved, 0, 1);
  arguments.setScalar(*interleaved, options.interleaved);
}

void AppendKernel::setTokens(Arguments &arguments, const readkv_array &newKeys,
                             const readkv_array &newValues, const readkv_append_options &options,
                             int64_t expectedBatch) const {
  requireIffOption("cos", options.cos, "rope", plan.rope);
  requireIffOption("sin", options.sin, "rope", plan.rope);
  arguments.setArray(keys, newKeys, {expectedBatch, plan.kv_heads, kAny, plan.key_dim});
  const int64_t batch = newKeys.sizes[0];
  const int64_t tokens = getTokenCount(keys, newKeys);
  arguments.setArray(values, newValues, {batch, plan.kv_heads, tokens, plan.value_dim});
  if (plan.rope)
    setRope(arguments, options, batch, tokens);
}

void AppendKernel::checkTokens(const readkv_array &newKeys, const readkv_array &newValues,
                               const readkv_append_options &options) const {
  Arguments arguments(kernel->getLaunchData());
  setTokens(arguments, newKeys, newValues, options, kAny);
}

void AppendKernel::run(const Call &call, const readkv_array &newKeys, const readkv_array &newValues,
                       const readkv_append_options &options) const {
  requireIffOption("slots", options.slots, "slots", plan.slots);
  require(!plan.slots || !isPresent(options.counts),
          "counts must be omitted, because the plan was created with the option slots");

  Arguments arguments(kernel->getLaunchData());
  setPagePool(arguments, call);
  setTokens(arguments, newKeys, newValues, options,
            plan.slots ? kAny : setSequences(arguments, call.cache));
  const int64_t batch = newKeys.sizes[0];
  const int64_t tokens = newKeys.sizes[2];
  arguments.setArray(keyEncoder, call.profile.key.encoder);
  arguments.setArray(valueEncoder, call.profile.value.encoder);
  arguments.setScalar(tokenScales, call.profile.tokenScales);
  if (plan.slots)
    setSlots(arguments, call.cache, options.slots, batch, tokens);
  else
    setCounts(arguments, call.cache, options.counts, batch, tokens);
  if (tokens > 0)
    kernel->launch(arguments, getPlanBounds(), call.execution);
}

} // namespace readkv
