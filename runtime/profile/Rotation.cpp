#include "profile/Rotation.h"

#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

namespace readkv {
namespace {

/// The signs `1 - 2 * numpy.random.default_rng(seed).integers(0, 2)`, which define the rotation:
/// PCG64 (XSL RR 128/64), seeded through a SeedSequence.
class SignGenerator {
public:
  explicit SignGenerator(uint64_t seed) {
    const std::array<uint64_t, 4> words = expandSeed(seed);
    increment = (Uint128{words[2]} << 64 | words[3]) << 1 | 1;
    state = increment + (Uint128{words[0]} << 64 | words[1]);
    advance();
  }

  /// Each output gives two signs: the top bit of its low half, and then that of its high half.
  double generateSign() {
    hasBufferedHalf = !hasBufferedHalf;
    if (hasBufferedHalf) {
      advance();
      output =
          std::rotr(static_cast<uint64_t>(state >> 64 ^ state), static_cast<int>(state >> 122));
    }
    return (output >> (hasBufferedHalf ? 31 : 63) & 1) != 0 ? -1 : 1;
  }

private:
  using Uint128 = __uint128_t;

  /// A multiplicative hash whose constant changes at each call.
  struct Hasher {
    uint32_t operator()(uint32_t value) {
      value ^= constant;
      constant *= multiplier;
      value *= constant;
      return value ^ value >> 16;
    }

    uint32_t constant;
    uint32_t multiplier;
  };

  static std::array<uint64_t, 4> expandSeed(uint64_t seed) {
    std::array<uint32_t, 4> pool = {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
    Hasher hashInput{0x43b0d7e5, 0x931e8875};
    for (uint32_t &word : pool)
      word = hashInput(word);
    for (size_t source = 0; source < pool.size(); ++source)
      for (size_t target = 0; target < pool.size(); ++target)
        if (source != target) {
          const uint32_t mixed = 0xca01f9ddU * pool[target] - 0x4973f715U * hashInput(pool[source]);
          pool[target] = mixed ^ mixed >> 16;
        }
    Hasher hashOutput{0x8b51f9dd, 0x58f38ded};
    std::array<uint64_t, 4> words{};
    for (size_t half = 0; half < 2 * words.size(); ++half)
      words[half / 2] |= uint64_t{hashOutput(pool[half % pool.size()])} << half % 2 * 32;
    return words;
  }

  void advance() {
    state = state * (Uint128{0x2360ed051fc65da4} << 64 | 0x4385df649fccf645) + increment;
  }

  Uint128 state;
  Uint128 increment;
  uint64_t output = 0;
  bool hasBufferedHalf = false;
};

void fillBases(int32_t heads, int32_t dim, SignGenerator &generator, float *bases) {
  const std::vector<double> matrix = createMixingMatrix(dim);
  for (int64_t row = 0; row < int64_t{heads} * dim; ++row) {
    const double sign = generator.generateSign();
    for (int64_t column = 0; column < dim; ++column)
      bases[row * dim + column] = static_cast<float>(sign * matrix[row % dim * dim + column]);
  }
}

} // namespace

std::vector<double> createMixingMatrix(uint32_t dim) {
  std::vector<double> matrix;
  matrix.reserve(size_t{dim} * dim);
  for (uint32_t row = 0; row < dim; ++row)
    for (uint32_t column = 0; column < dim; ++column) {
      const double angle = 2 * std::numbers::pi / dim * (row * column % dim);
      const double entry = std::has_single_bit(dim) ? 1 - 2 * (std::popcount(row & column) % 2)
                                                    : std::cos(angle) + std::sin(angle);
      matrix.push_back(entry / std::sqrt(dim));
    }
  return matrix;
}

void computeRotation(int32_t kvHeads, int32_t keyDim, int32_t valueDim, uint64_t seed,
                     float *keyBasis, float *valueBasis) {
  SignGenerator generator(seed);
  fillBases(kvHeads, keyDim, generator, keyBasis);
  fillBases(kvHeads, valueDim, generator, valueBasis);
}

} // namespace readkv
