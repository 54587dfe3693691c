#include "cache/AutoProfile.h"

#include "profile/Whitening.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace readkv {
namespace {

using Eigen::ArrayXd;
using Eigen::MatrixXd;
using RowMajorFloats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

constexpr int64_t kFitSampleCount = 2048;
constexpr int64_t kOffsetSampleCount = 512;

// Thresholds for computeConcentration. Gaussian vectors have about 1.3, SmolLM2's keys 3 to 10,
// and those of pythia-160m's later layers over 100.
constexpr double kMaxConcentration = 10;
constexpr double kLargeKeyConcentration = 50;

/// The [tokens, dim] vectors of one head.
MatrixXd getHeadVectors(const TokenList &tokens, Side side, int64_t head) {
  MatrixXd vectors(tokens.getCount(), tokens.dims[side]);
  for (int64_t index = 0; index < vectors.rows(); ++index)
    vectors.row(index) = Eigen::RowVectorXf::Map(
                             tokens.getToken(side, index) + head * vectors.cols(), vectors.cols())
                             .cast<double>();
  return vectors;
}

MatrixXd subtractMean(const MatrixXd &vectors) {
  const Eigen::RowVectorXd mean = vectors.colwise().mean();
  return vectors.rowwise() - mean;
}

/// At least `minCount` tokens at a fixed stride, or all.
TokenList subsampleTokens(const TokenList &tokens, int64_t minCount) {
  const int64_t stride = std::max<int64_t>(tokens.getCount() / minCount, 1);
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < tokens.getCount(); index += stride)
    indices.push_back(index);
  return tokens.selectTokens(indices);
}

/// Removes repeated tokens, as in a batch of beams, which are not independent samples.
TokenList selectDistinctValues(const TokenList &tokens) {
  std::set<double> sums;
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < tokens.getCount(); ++index) {
    const float *value = tokens.getToken(kValueSide, index);
    if (sums.insert(std::accumulate(value, value + tokens.getTokenSize(kValueSide), 0.0)).second)
      indices.push_back(index);
  }
  return tokens.selectTokens(indices);
}

/// Each vector's squared norm, before and after the mean is subtracted.
std::pair<ArrayXd, ArrayXd> computeEnergies(const MatrixXd &vectors) {
  return {vectors.rowwise().squaredNorm(), subtractMean(vectors).rowwise().squaredNorm()};
}

/// Whether subtracting the mean greatly increases the energy, and so the squared error, of only few
/// vectors. The first is exempt, because it may be an attention sink.
bool canSubtractMean(const MatrixXd &vectors) {
  constexpr double kMaxEnergyGrowth = 16;
  constexpr double kMaxAffectedFraction = 0.05;
  const auto [energies, residuals] = computeEnergies(vectors);
  const auto affectedCount =
      (residuals > kMaxEnergyGrowth * energies).tail(vectors.rows() - 1).count();
  return affectedCount <= kMaxAffectedFraction * vectors.rows();
}

/// Whether subtracting the mean reduces the energy of most of the distinct `values` by more than
/// it would by chance.
bool hasSignificantMean(const MatrixXd &values) {
  // Unread values dequantize to the mean, so an offset matters from this fraction of the energy.
  constexpr double kMinOffsetEnergy = 0.005;
  const double count = values.rows();
  const double chance = std::min(16 / (count * std::sqrt(values.cols())), 0.9);
  const double maxRatio = (1 - 1 / count) * (1 - std::max(kMinOffsetEnergy, chance));
  const auto [energies, residuals] = computeEnergies(values);
  return 2 * (residuals < maxRatio * energies).count() > values.rows();
}

struct HeadTreatment {
  bool centersKeys = false;
  bool whitensKeys = false;
  bool centersValues = false;
};

// A mean remains valid at other positions, where a basis may not. But large keys come with large
// queries, which only a basis can separate from the rest.
void selectKeyTreatments(const TokenList &samples, std::span<HeadTreatment> treatments) {
  const TokenList subsample = subsampleTokens(samples, kConcentrationSampleCount);
  std::vector<double> concentrations(samples.kvHeads);
  for (int64_t head = 0; head < samples.kvHeads; ++head)
    concentrations[head] = computeConcentration(getHeadVectors(subsample, kKeySide, head));
  const bool hasLargeKeys = std::ranges::max(concentrations) > kLargeKeyConcentration;
  for (int64_t head = 0; head < samples.kvHeads; ++head) {
    if ((!hasLargeKeys && concentrations[head] <= kMaxConcentration) ||
        !canSubtractMean(getHeadVectors(samples, kKeySide, head)))
      continue;
    treatments[head].centersKeys = true;
    treatments[head].whitensKeys =
        hasLargeKeys ||
        computeConcentration(subtractMean(getHeadVectors(subsample, kKeySide, head))) >
            kMaxConcentration;
  }
}

void selectValueTreatments(const TokenList &samples, int64_t minConstantCount,
                           std::span<HeadTreatment> treatments) {
  const TokenList distinct = selectDistinctValues(samples);
  const bool isNonzeroConstant =
      distinct.getCount() == 1 && samples.getCount() >= minConstantCount &&
      std::ranges::any_of(distinct.elements[kValueSide], [](float value) { return value != 0; });
  for (int64_t head = 0; head < samples.kvHeads; ++head)
    treatments[head].centersValues =
        distinct.getCount() == 1 ? isNonzeroConstant
                                 : hasSignificantMean(getHeadVectors(distinct, kValueSide, head)) &&
                                       canSubtractMean(getHeadVectors(samples, kValueSide, head));
}

void storeMean(const MatrixXd &vectors, int64_t head, std::vector<float> &means) {
  Eigen::RowVectorXf::Map(&means[head * vectors.cols()], vectors.cols()) =
      vectors.colwise().mean().cast<float>();
}

} // namespace

ProfileFit fitAutoProfile(const readkv_plan_options &geometry, const TokenSampler &sampleTokens,
                          int64_t minConstantCount) {
  TokenList samples = sampleTokens(kOffsetSampleCount);
  if (samples.getCount() == 0)
    return {std::nullopt, std::move(samples)};
  std::vector<HeadTreatment> treatments(geometry.kv_heads);
  selectKeyTreatments(samples, treatments);
  selectValueTreatments(samples, minConstantCount, treatments);
  if (std::ranges::none_of(treatments, [](const HeadTreatment &treatment) {
        return treatment.centersKeys || treatment.centersValues;
      }))
    return {std::nullopt, subsampleTokens(samples, kConcentrationSampleCount)};

  // A larger sample has other tokens, which might all be non-finite.
  if (TokenList larger = sampleTokens(kFitSampleCount); larger.getCount() > samples.getCount())
    samples = std::move(larger);
  ProfileArrays arrays = ProfileArrays::createRotation(geometry.kv_heads, geometry.key_dim,
                                                       geometry.value_dim, /*seed=*/0);
  const int64_t dim = geometry.key_dim;
  for (int64_t head = 0; head < geometry.kv_heads; ++head) {
    if (treatments[head].centersValues)
      storeMean(getHeadVectors(samples, kValueSide, head), head, arrays.valueMean);
    if (!treatments[head].centersKeys)
      continue;
    const MatrixXd keys = getHeadVectors(samples, kKeySide, head);
    storeMean(keys, head, arrays.keyMean);
    if (treatments[head].whitensKeys)
      RowMajorFloats::Map(&arrays.keyBasis[head * dim * dim], dim, dim) =
          fitWhiteningBasis(subtractMean(keys), geometry.key_stored_bits).cast<float>();
  }
  return {std::move(arrays), subsampleTokens(samples, kOffsetSampleCount)};
}

struct CoordinateTransform::Coordinates {
  MatrixXd vectors;
};

CoordinateTransform::CoordinateTransform(const Profile &profile)
    : means{profile.download(profile.key.mean), profile.download(profile.value.mean)} {
  if (std::ranges::any_of(means[kKeySide], [](float mean) { return mean != 0; }))
    keyEncoders = profile.download(profile.key.encoder);
}

CoordinateTransform::Coordinates
CoordinateTransform::computeCoordinates(const TokenList &tokens, Side side, int64_t head) const {
  const int64_t dim = tokens.dims[side];
  MatrixXd vectors = getHeadVectors(tokens, side, head);
  vectors.rowwise() -= Eigen::RowVectorXf::Map(&means[side][head * dim], dim).cast<double>();
  if (side == kValueSide || keyEncoders.empty())
    return {std::move(vectors)};
  const MatrixXd encoder =
      RowMajorFloats::Map(&keyEncoders[head * dim * dim], dim, dim).cast<double>();
  return {vectors * encoder};
}

std::vector<double> CoordinateTransform::computeMedianNorms(const TokenList &tokens) const {
  std::vector<double> medians(2 * tokens.kvHeads);
  if (tokens.getCount() == 0)
    return medians;
  for (const Side side : kSides) {
    for (int64_t head = 0; head < tokens.kvHeads; ++head) {
      ArrayXd norms = computeCoordinates(tokens, side, head).vectors.rowwise().norm();
      double *median = norms.data() + norms.size() / 2;
      std::nth_element(norms.data(), median, norms.data() + norms.size());
      medians[side * tokens.kvHeads + head] = *median;
    }
  }
  return medians;
}

bool CoordinateTransform::isConcentrated(const TokenList &tokens, Side side, int64_t head) const {
  return computeConcentration(computeCoordinates(tokens, side, head).vectors) > kMaxConcentration;
}

} // namespace readkv
