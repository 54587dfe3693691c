// Modifiers that do not affect execution, because memory is sequentially consistent and uncached.
#pragma once

#include "program/Decoder.h"

namespace ptxsim {

inline void takeScope(Decoder &d) { d.takeOneOf({"cta", "cluster", "gpu", "sys"}); }

/// Returns whether the access is strong (volatile or atomic), and may be concurrent with others.
inline bool takeOrdering(Decoder &d) {
  takeScope(d);
  return d.takeOneOf({"volatile", "relaxed", "acquire", "release", "acq_rel"}).has_value();
}

/// Call this after the other operands are taken: a cache policy comes last.
inline void takeCacheHints(Decoder &d) {
  d.takeOneOf({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
               "L1::no_allocate"});
  d.takeOneOf({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  d.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  if (d.takeModifier("L2::cache_hint"))
    d.takeOperand();
}

} // namespace ptxsim
