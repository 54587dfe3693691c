#ifndef READKV_TRANSFORMS_SUPPORT_INTEGERCENTROIDS_H
#define READKV_TRANSFORMS_SUPPORT_INTEGERCENTROIDS_H

#include "Support/Backend.h"

namespace mlir::readkv {

/// One depth's centroids as integers: n represents `(n + 1/2) * unit`, so negation is a bitwise
/// NOT. For the uniform code they are exact, and `n + bias` is the prefix.
class IntegerCentroids {
public:
  IntegerCentroids(const Capabilities &capabilities, CodeAttr code, int depth, bool wide);

  int getInteger(unsigned prefix) const;

  /// Integers lie from `-range` to `range - 1`.
  int range;
  /// The offset that makes them unsigned, if the dot product requires that.
  int bias;
  /// Lloyd depths of one precision have nearly the same unit.
  double unit = 0;

private:
  const CodeTables &tables;
  int depth;
  double step = 0; ///< The width of the intervals that round to one integer.
};

/// Whether products with weights of this type are accumulated in 16 bits, by `readkv.dot pairs`.
inline bool addsInPairs(const Capabilities &capabilities, Type weight) {
  return weight.isInteger(8) && !capabilities.hasByteDot;
}

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_INTEGERCENTROIDS_H
