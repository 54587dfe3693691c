// Second-moment statistics of one head's vectors, which are the rows of a matrix.
#pragma once

#include <Eigen/Core>

namespace readkv {

/// The mean of the nonzero eigenvalues of the directions' second moment, over their median. It is
/// large if the vectors share an offset or lie in few directions, and ignores their norms.
double computeConcentration(const Eigen::MatrixXd &vectors);

/// A key basis for queries of any direction. `offsets` are keys minus their mean. The channels'
/// weights spread only as far as `storedBits` can resolve.
Eigen::MatrixXd fitWhiteningBasis(const Eigen::MatrixXd &offsets, int32_t storedBits);

} // namespace readkv
