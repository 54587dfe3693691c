#include "Support/IntegerCentroids.h"

namespace mlir::readkv {

IntegerCentroids::IntegerCentroids(const Capabilities &capabilities, CodeAttr code, int depth,
                                   bool wide)
    // Without a dot product of bytes, products are accumulated in 16 bits.
    : range(wide                      ? 32768
            : capabilities.hasByteDot ? 128
                                      : 64),
      bias(wide || capabilities.hasSignedByteDot ? 0 : range), tables(code.getTables()),
      depth(depth) {
  if (code.isUniform()) {
    range = bias = 1 << (depth - 1);
    unit = step = 2 * tables.getMagnitudes(depth).front();
    return;
  }
  // With so few centroids, the rounding error varies widely with the step, so search for the best.
  double minStep =
      tables.getMagnitudes(wide ? CodeTables::kMaxBits : code.getMaxNarrowDepth()).back() / range;
  double minError = std::numeric_limits<double>::infinity(), bestStep = minStep;
  for (int trial = -64; trial < 256; ++trial) {
    step = minStep * (1 + trial / 2048.0);
    // The unit keeps the centroids' mean gain at 1. Otherwise the largest logits would be biased.
    double energy = 0, overlap = 0, roundedEnergy = 0;
    for (auto [prefix, magnitude, mass] :
         llvm::enumerate(tables.getMagnitudes(depth), tables.getMasses(depth))) {
      double rounded = getInteger(prefix) + 0.5;
      energy += mass * magnitude * magnitude;
      overlap += mass * magnitude * rounded;
      roundedEnergy += mass * rounded * rounded;
    }
    double fitted = energy / overlap, error = fitted * fitted * roundedEnergy - energy;
    bool clips = tables.getMagnitudes(depth).back() >= step * range;
    if (error < minError && !clips)
      minError = error, bestStep = step, unit = fitted;
  }
  step = bestStep;
}

int IntegerCentroids::getInteger(unsigned prefix) const {
  double centroid = tables.getCentroid(depth, prefix);
  int magnitude = static_cast<int>(std::abs(centroid) / step);
  return centroid < 0 ? ~magnitude : magnitude;
}

} // namespace mlir::readkv
