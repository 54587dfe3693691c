// The options that the calls of plans and of managed caches share.
#pragma once

#include "Device.h"

#include <optional>
#include <tuple>

namespace readkv::python {

/// key_bits, value_bits, scale (or None for the default), softcap, window, non_causal, recent and
/// tolerance.
using Scalars =
    std::tuple<double, double, std::optional<float>, float, int32_t, bool, int32_t, double>;

/// `options` must have been initialized.
inline void setScalars(readkv_attend_options &options, const Scalars &scalars) {
  std::optional<float> scale;
  std::tie(options.key_bits, options.value_bits, scale, options.softcap, options.window,
           options.non_causal, options.recent, options.tolerance) = scalars;
  options.scale = scale.value_or(options.scale);
}

/// Each may be null.
struct AttendArrays {
  const Array *sinks, *alibi, *mask, *lse, *keyDepths, *valueDepths, *bitsRead, *pageKeyDepths;
};

inline void setArrays(readkv_attend_options &options, const Device &device,
                      const AttendArrays &arrays) {
  options.sinks = device.getView(arrays.sinks, "sinks");
  options.alibi = device.getView(arrays.alibi, "alibi");
  options.mask = device.getView(arrays.mask, "mask");
  options.lse = device.getView(arrays.lse, "lse", Access::Write);
  options.key_depths = device.getView(arrays.keyDepths, "key_depths", Access::Write);
  options.value_depths = device.getView(arrays.valueDepths, "value_depths", Access::Write);
  options.bits_read = device.getView(arrays.bitsRead, "bits_read", Access::Write);
  options.page_key_depths = device.getView(arrays.pageKeyDepths, "page_key_depths", Access::Write);
}

inline readkv_append_options createAppendOptions(const Device &device, const Array *cos,
                                                 const Array *sin, bool interleaved) {
  readkv_append_options options;
  readkv_append_options_init(&options, sizeof options);
  options.cos = device.getView(cos, "cos");
  options.sin = device.getView(sin, "sin");
  options.interleaved = interleaved;
  return options;
}

} // namespace readkv::python
