#ifndef READKV_DIALECT_CODETABLES_H
#define READKV_DIALECT_CODETABLES_H

#include <array>
#include <vector>

namespace mlir::readkv {

/// The centroids and distortions of a progressive code.
class CodeTables {
public:
  static constexpr int kMaxBits = 8;
  /// The least-squares factor on a prefix of the uniform code that has one digit.
  static constexpr double kSingleDigitGain = 0.875;
  /// The mean square of the largest magnitude in a Gaussian vector of 64 channels of variance 1.
  static constexpr double kSquaredCrestFactor = 7.12;

  /// The greedy Lloyd tree of N(0, 1). A prefix is a sign bit followed by a magnitude's path.
  static const CodeTables &getLloydTree();
  /// Equal cells from -1 to 1, in increasing order.
  static const CodeTables &getUniform();

  /// The bits that one refinement adds. Distortions and gains exist at the multiples of it.
  int getRefinementBits() const { return refinementBits; }
  /// The value that the `depth` low bits of `prefix` dequantize to.
  double getCentroid(int depth, unsigned prefix) const;
  /// The positive centroids at `depth` >= 1, in increasing order.
  const std::vector<double> &getMagnitudes(int depth) const { return centroids[depth]; }
  /// For the Lloyd tree, the probability of each magnitude's cell, with either sign.
  const std::vector<double> &getMasses(int depth) const { return cellMasses[depth]; }
  /// For the Lloyd tree, the lower edge of each positive cell at full depth, starting with 0.
  const std::vector<double> &getEdges() const { return lowerEdges; }
  /// The mean squared error of a prefix of `depth` bits, on Gaussian scalars of variance 1.
  double getDistortion(int depth) const { return distortions[depth]; }
  /// The distortion that the refinement from `depth` removes. Allocation needs decreasing gains.
  double getGain(int depth) const {
    return distortions[depth] - distortions[depth + refinementBits];
  }

private:
  CodeTables() = default;
  static CodeTables buildLloydTree();
  static CodeTables buildUniform();

  int refinementBits = 1;
  bool hasSignBit = true;
  std::array<std::vector<double>, kMaxBits + 1> centroids, cellMasses;
  std::array<double, kMaxBits + 1> distortions{1};
  std::vector<double> lowerEdges;
};

} // namespace mlir::readkv

#endif // READKV_DIALECT_CODETABLES_H
