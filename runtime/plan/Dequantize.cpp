#include "plan/Dequantize.h"

#include "plan/HostSequence.h"
#include "support/Error.h"

#include <algorithm>

namespace readkv {

size_t DequantizeKernel::computeWorkspaceSize(const CallSize &size) const {
  return kernel->computeWorkspaceSize(createShapeArguments(size, plan.kv_heads, keys, values),
                                      getPlanBounds());
}

void DequantizeKernel::run(const Call &call, int32_t depth, const readkv_array &keysOut,
                           const readkv_array &valuesOut) const {
  Arguments arguments(kernel->getLaunchData());
  setPagePool(arguments, call);
  const int64_t batch = setSequences(arguments, call.cache);
  arguments.setOutput(keys, keysOut, {batch, plan.kv_heads, kAny, plan.key_dim});
  const int64_t tokens = getTokenCount(keys, keysOut);
  arguments.setOutput(values, valuesOut, {batch, plan.kv_heads, tokens, plan.value_dim});
  arguments.setArray(keyDecoder, call.profile.key.decoder);
  arguments.setArray(valueDecoder, call.profile.value.decoder);
  requireRange(bits.name, depth, 0, std::max(plan.key_stored_bits, plan.value_stored_bits));
  arguments.setScalar(bits, depth);
  if (isOnHost()) {
    int64_t maxLength = 0;
    for (int64_t index = 0; index < batch; ++index) {
      const HostSequence sequence(call.cache, getLayout(), index);
      sequence.checkPagesFrom(sequence.start);
      maxLength = std::max(maxLength, sequence.length);
    }
    requireCapacity(keys.name, keysOut, 2, maxLength);
  }
  if (tokens > 0)
    kernel->launch(arguments, getPlanBounds(), call.execution);
}

} // namespace readkv
