#pragma once

#include "plan/StandardKernel.h"

namespace readkv {

class DequantizeKernel : public CacheKernel {
public:
  using CacheKernel::CacheKernel;

  size_t computeWorkspaceSize(const CallSize &size) const;
  void run(const Call &call, int32_t depth, const readkv_array &keysOut,
           const readkv_array &valuesOut) const;

private:
  const Parameter &keys = getParameter("keys");
  const Parameter &values = getParameter("values");
  const Parameter &keyDecoder = getParameter("key_decoder");
  const Parameter &valueDecoder = getParameter("value_decoder");
  const Parameter &bits = getParameter("bits");
};

} // namespace readkv
