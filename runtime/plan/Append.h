#pragma once

#include "plan/StandardKernel.h"

namespace readkv {

/// Validates counts[sequence] for keys with `tokens` tokens.
void checkAppendCount(int64_t sequence, int64_t count, int64_t tokens);

class AppendKernel : public CacheKernel {
public:
  using CacheKernel::CacheKernel;

  size_t computeWorkspaceSize(const CallSize &size) const;
  /// Validates the keys, the values and the RoPE tables as `run` does.
  void checkTokens(const readkv_array &newKeys, const readkv_array &newValues,
                   const readkv_append_options &options) const;
  void run(const Call &call, const readkv_array &newKeys, const readkv_array &newValues,
           const readkv_append_options &options) const;

private:
  void setTokens(Arguments &arguments, const readkv_array &newKeys, const readkv_array &newValues,
                 const readkv_append_options &options, int64_t expectedBatch) const;
  /// Each sets the destinations of the `batch` x `tokens` new tokens.
  void setCounts(Arguments &arguments, const readkv_cache &cache, const readkv_array &countArray,
                 int64_t batch, int64_t tokens) const;
  void setSlots(Arguments &arguments, const readkv_cache &cache, const readkv_array &slotArray,
                int64_t batch, int64_t tokens) const;
  void setRope(Arguments &arguments, const readkv_append_options &options, int64_t batch,
               int64_t tokens) const;

  const Parameter &keys = getParameter("keys");
  const Parameter &values = getParameter("values");
  const Parameter &keyEncoder = getParameter("key_encoder");
  const Parameter &valueEncoder = getParameter("value_encoder");
  const Parameter &tokenScales = getParameter("token_scales");
  const Parameter *counts = getParameterIf(!plan.slots, "counts");
  const Parameter *slots = getParameterIf(plan.slots, "slots");
  const Parameter *cos = getParameterIf(plan.rope, "cos");
  const Parameter *sin = getParameterIf(plan.rope, "sin");
  const Parameter *interleaved = getParameterIf(plan.rope, "interleaved");
};

} // namespace readkv
