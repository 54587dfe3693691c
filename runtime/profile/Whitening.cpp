#include "profile/Whitening.h"

#include "profile/Rotation.h"
#include "support/Math.h"

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <numeric>

namespace readkv {
namespace {

using Eigen::ArrayXd;
using Eigen::MatrixXd;
using EigenSolver = Eigen::SelfAdjointEigenSolver<MatrixXd>;

/// A variance below this fraction of the largest is ignored, or raised to keep a basis invertible.
constexpr double kMinRelativeVariance = 1e-8;

/// Interpolates linearly, as numpy.quantile does. `samples` must not be empty.
double computeQuantile(std::vector<double> samples, double quantile) {
  const double position = quantile * static_cast<double>(samples.size() - 1);
  const auto lower = samples.begin() + static_cast<int64_t>(position);
  std::ranges::nth_element(samples, lower);
  const double upper =
      lower + 1 == samples.end() ? *lower : *std::min_element(lower + 1, samples.end());
  return std::lerp(*lower, upper, position - std::floor(position));
}

/// The second moment, with the covariance shrunk toward a multiple of the identity so that it
/// generalizes to other tokens.
MatrixXd estimateSecondMoment(const MatrixXd &vectors) {
  constexpr double kMinShrinkage = 0.05;
  const double count = vectors.rows(), dim = vectors.cols();
  const Eigen::RowVectorXd mean = vectors.colwise().mean();
  const MatrixXd centered = vectors.rowwise() - mean;
  const MatrixXd covariance = centered.transpose() * centered / count;
  // The median, because a few channels may be far larger than the rest, and many may be constant.
  std::vector<double> variances(covariance.diagonal().begin(), covariance.diagonal().end());
  const double minVariance = kMinRelativeVariance * std::ranges::max(variances);
  std::erase_if(variances, [&](double variance) { return variance <= minVariance; });
  const double meanEnergy = mean.squaredNorm() / dim;
  const double typicalVariance = !variances.empty() ? computeQuantile(variances, 0.5)
                                 : meanEnergy > 0   ? meanEnergy
                                                    : 1;
  const double shrinkage = std::max(kMinShrinkage, dim / (dim + count));
  MatrixXd moment = (1 - shrinkage) * covariance + mean.transpose() * mean;
  moment.diagonal().array() += shrinkage * typicalVariance;
  return moment;
}

/// An orthogonal matrix that mixes just enough of the first channels to keep each channel's weight
/// within what `storedBits` can resolve. `deviations` are the weights' roots, in decreasing order.
MatrixXd createLeadingMixingMatrix(const ArrayXd &deviations, int32_t storedBits) {
  // By stored bits: the maximum weight of a channel over the geometric mean.
  constexpr double kMaxRelativeWeights[] = {1, 1, 1, 1, 8, 16, 32, 128, 500};
  const double maxWeight = kMaxRelativeWeights[storedBits] * std::exp(2 * deviations.log().mean());
  const int64_t dim = deviations.size();
  int64_t count = 1;
  while (count < dim && std::pow(deviations.head(count).mean(), 2) > maxWeight)
    ++count;
  MatrixXd mixing = MatrixXd::Identity(dim, dim);
  mixing.topLeftCorner(count, count) =
      MatrixXd::Map(createMixingMatrix(count).data(), count, count);
  return mixing;
}

/// The factor by which to widen each channel of `coordinates`, so that few tokens are clipped.
ArrayXd computeHeadroom(const MatrixXd &coordinates) {
  constexpr double kMaxMagnitude = 3.5;
  constexpr double kQuantile = 0.9995;
  // Widening a channel lowers the token scales, which undoes part of the widening.
  constexpr int kIterationCount = 4;
  ArrayXd factors = ArrayXd::Ones(coordinates.cols());
  for (int iteration = 0; iteration < kIterationCount; ++iteration) {
    const Eigen::ArrayXXd magnitudes = coordinates.array().abs().rowwise() / factors.transpose();
    ArrayXd scales = magnitudes.square().rowwise().mean().sqrt();
    std::ranges::replace(scales, 0.0, 1.0);
    for (int64_t channel = 0; channel < factors.size(); ++channel) {
      const ArrayXd scaled = magnitudes.col(channel) / scales;
      const double magnitude = computeQuantile({scaled.begin(), scaled.end()}, kQuantile);
      factors[channel] *= std::max(magnitude / kMaxMagnitude, 1.0);
    }
  }
  return factors;
}

} // namespace

double computeConcentration(const MatrixXd &vectors) {
  constexpr double kMinRelativeEigenvalue = 1e-12;
  const ArrayXd norms = vectors.rowwise().norm();
  std::vector<int64_t> nonzeroRows;
  for (int64_t row = 0; row < norms.size(); ++row)
    if (norms[row] > 0)
      nonzeroRows.push_back(row);
  if (nonzeroRows.empty())
    return 1;
  // At most dim / 2 rows, because a nearly square sample has small eigenvalues by chance.
  const int64_t stride = ceilDiv(2 * std::ssize(nonzeroRows), vectors.cols());
  MatrixXd directions(vectors.cols(), ceilDiv(std::ssize(nonzeroRows), stride));
  for (int64_t index = 0; index < directions.cols(); ++index) {
    const int64_t row = nonzeroRows[index * stride];
    directions.col(index) = vectors.row(row).transpose() / norms[row];
  }
  const MatrixXd gram = directions.transpose() * directions;
  const ArrayXd ascending = EigenSolver(gram, Eigen::EigenvaluesOnly).eigenvalues();
  const ArrayXd nonzero =
      ascending.tail((ascending > kMinRelativeEigenvalue * ascending.maxCoeff()).count());
  return nonzero.mean() / nonzero[(nonzero.size() - 1) / 2];
}

MatrixXd fitWhiteningBasis(const MatrixXd &offsets, int32_t storedBits) {
  const EigenSolver solver(estimateSecondMoment(offsets));
  const MatrixXd axes = solver.eigenvectors().rowwise().reverse();
  const ArrayXd variances = solver.eigenvalues().reverse();
  const ArrayXd deviations = variances.max(kMinRelativeVariance * variances[0]).sqrt();
  const MatrixXd mixing = createLeadingMixingMatrix(deviations, storedBits);

  // The basis is axes * diag(before) * mixing * diag(after). These scales give every channel a
  // variance of 1 with the least total weight.
  const ArrayXd before = deviations.sqrt();
  const ArrayXd after =
      (mixing.array().square().colwise() * deviations).colwise().sum().sqrt().transpose();
  const auto compose = [&](const ArrayXd &rowScales, const ArrayXd &columnScales) -> MatrixXd {
    const MatrixXd scaled =
        (mixing.array().colwise() * rowScales).rowwise() * columnScales.transpose();
    return axes * scaled;
  };
  const MatrixXd coordinates = offsets * compose(before.inverse(), after.inverse());
  const MatrixXd basis = compose(before, after * computeHeadroom(coordinates));
  // Token scales carry the overall magnitude.
  return basis * (std::sqrt(basis.rows()) / basis.norm());
}

} // namespace readkv
