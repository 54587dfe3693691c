// The bases of the default profile.
#pragma once

#include <cstdint>
#include <vector>

namespace readkv {

/// A symmetric orthogonal matrix with small entries: Hadamard's, or else Hartley's.
std::vector<double> createMixingMatrix(uint32_t dim);

/// See readkv_compute_rotation. Callers keep pages that were written with these bases, so the
/// result for a seed must never change.
void computeRotation(int32_t kvHeads, int32_t keyDim, int32_t valueDim, uint64_t seed,
                     float *keyBasis, float *valueBasis);

} // namespace readkv
