#include "readkv/Dialect/CodeTables.h"

#include <cmath>
#include <limits>
#include <numbers>

using namespace mlir::readkv;

namespace {

double computeDensity(double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }

struct Cell {
  double low, high;

  double computeMass() const {
    return (std::erfc(low / std::numbers::sqrt2) - std::erfc(high / std::numbers::sqrt2)) / 2;
  }
  double computeMean() const {
    return (computeDensity(low) - computeDensity(high)) / computeMass();
  }

  /// The boundary that lies midway between the means of the two cells that it creates.
  double findBoundary() const {
    double point = computeMean();
    for (int step = 0; step < 100; ++step) // The error about halves in each iteration.
      point = (Cell{low, point}.computeMean() + Cell{point, high}.computeMean()) / 2;
    return point;
  }
};

} // namespace

CodeTables CodeTables::buildLloydTree() {
  CodeTables tables;
  std::vector<Cell> cells{{0, std::numeric_limits<double>::infinity()}};
  for (int depth = 1;; ++depth) {
    tables.distortions[depth] = 1;
    for (Cell cell : cells) {
      tables.centroids[depth].push_back(cell.computeMean());
      tables.cellMasses[depth].push_back(2 * cell.computeMass());
      tables.distortions[depth] -= 2 * cell.computeMass() * cell.computeMean() * cell.computeMean();
    }
    if (depth == kMaxBits)
      break;
    std::vector<Cell> halves;
    for (Cell cell : cells) {
      double point = cell.findBoundary();
      halves.insert(halves.end(), {{cell.low, point}, {point, cell.high}});
    }
    cells = std::move(halves);
  }
  for (Cell cell : cells)
    tables.lowerEdges.push_back(cell.low);
  return tables;
}

CodeTables CodeTables::buildUniform() {
  CodeTables tables;
  tables.refinementBits = 2;
  tables.hasSignBit = false;
  // Measured on Gaussian vectors of 64 channels, each scaled by its largest magnitude. From two
  // digits on, the error is uniform within a cell.
  constexpr double kOneDigitDistortion = 0.137;
  for (int depth = 1; depth <= kMaxBits; ++depth) {
    double halfCell = std::ldexp(1, -depth), gain = depth == 2 ? kSingleDigitGain : 1;
    for (int cell = 0; cell < 1 << (depth - 1); ++cell)
      tables.centroids[depth].push_back(gain * (2 * cell + 1) * halfCell);
    if (depth % 2 == 0)
      tables.distortions[depth] =
          depth == 2 ? kOneDigitDistortion : kSquaredCrestFactor * halfCell * halfCell / 3;
  }
  return tables;
}

const CodeTables &CodeTables::getLloydTree() {
  static const CodeTables tables = buildLloydTree();
  return tables;
}

const CodeTables &CodeTables::getUniform() {
  static const CodeTables tables = buildUniform();
  return tables;
}

double CodeTables::getCentroid(int depth, unsigned prefix) const {
  if (depth == 0)
    return 0;
  unsigned topBit = 1U << (depth - 1);
  bool isNegative = ((prefix & topBit) != 0) == hasSignBit;
  double magnitude =
      centroids[depth][(isNegative && !hasSignBit ? ~prefix : prefix) & (topBit - 1)];
  return isNegative ? -magnitude : magnitude;
}
