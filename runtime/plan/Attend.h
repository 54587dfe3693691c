#pragma once

#include "plan/StandardKernel.h"

namespace readkv {

class AttendKernel : public CacheKernel {
public:
  using CacheKernel::CacheKernel;

  size_t computeWorkspaceSize(const CallSize &size, const readkv_attend_options &options) const;
  void run(const Call &call, const readkv_array &queryArray, const readkv_array &outputArray,
           const readkv_attend_options &options) const;

private:
  /// Sizes 0 and 2 of the queries, and the maximum length, which is 0 on a GPU.
  struct Extents {
    int64_t batch;
    int64_t tokens;
    int64_t maxLength;
  };

  /// Validates the options that determine which tokens are visible.
  Bounds computeBounds(const readkv_attend_options &options, int64_t tokens) const;
  void setRatesOrTolerance(Arguments &arguments, const readkv_attend_options &options) const;
  void setScalars(Arguments &arguments, const readkv_attend_options &options) const;
  void setInputs(Arguments &arguments, const readkv_attend_options &options,
                 const Extents &extents) const;
  void setOptionalOutputs(Arguments &arguments, const readkv_attend_options &options,
                          const Extents &extents) const;

  const Parameter &queries = getParameter("queries");
  const Parameter &output = getParameter("output");
  const Parameter &keyBasis = getParameter("key_basis");
  const Parameter &valueDecoder = getParameter("value_decoder");
  const Parameter *tolerance = getParameterIf(plan.reader == READKV_READER_TOLERANCE, "tolerance");
  const Parameter *keyBits = getParameterIf(tolerance == nullptr, "key_bits");
  const Parameter *valueBits = getParameterIf(tolerance == nullptr, "value_bits");
  const Parameter &scale = getParameter("scale");
  const Parameter &softcap = getParameter("softcap");
  const Parameter &window = getParameter("window");
  const Parameter &nonCausal = getParameter("non_causal");
  const Parameter *recent = getParameterIf(plan.reader == READKV_READER_ADAPTIVE, "recent");
  const Parameter &sinks = getParameter("sinks");
  const Parameter &alibi = getParameter("alibi");
  const Parameter *mask = getParameterIf(plan.mask, "mask");
  const Parameter *queryStarts = getParameterIf(plan.query_block == 1, "query_starts");
  const Parameter &lse = getParameter("lse");
  const Parameter &keyDepths = getParameter("key_depths");
  const Parameter &valueDepths = getParameter("value_depths");
  const Parameter &bitsRead = getParameter("bits_read");
  const Parameter *pageKeyDepths = getParameterIf(tolerance != nullptr, "page_key_depths");
};

} // namespace readkv
