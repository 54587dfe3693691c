// The steps of a `sum` or `max` reduction on vectors.
#ifndef READKV_TRANSFORMS_SUPPORT_REDUCTIONS_H
#define READKV_TRANSFORMS_SUPPORT_REDUCTIONS_H

#include "Support/Maps.h"

namespace mlir::readkv {

inline double getIdentity(Reduction kind) { return kind == Reduction::Max ? kLowestFloat : 0; }

inline Val combine(Reduction kind, Val partial, Val next) {
  return kind == Reduction::Max ? maxNumber(partial, next) : partial + next;
}

inline Val reduceLanes(Reduction kind, Val vector) {
  return kind == Reduction::Max ? reduceMax(vector) : reduceSum(vector);
}

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_REDUCTIONS_H
