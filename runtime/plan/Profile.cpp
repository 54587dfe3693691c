#include "plan/Profile.h"

#include "profile/Rates.h"
#include "support/Error.h"

#include <Eigen/LU>

namespace readkv {
namespace {

using FloatMatrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The maximum mean factor by which the inverse of a basis may amplify errors. For a singular
/// matrix that was rounded to float32, the factor is 1e7 or more.
constexpr double kMaxErrorGain = 1e6;

void requireFinite(std::string_view side, std::string_view name, std::span<const float> elements,
                   int64_t heads) {
  for (size_t i = 0; i < elements.size(); ++i)
    require(std::isfinite(elements[i]), "{}_{} must be finite, but holds {} for head {}", side,
            name, elements[i], i / (elements.size() / heads));
}

/// nullopt if the inverse is not representable in float32.
std::optional<FloatMatrix> invert(const Eigen::MatrixXd &basis) {
  // The column norms are the channels' deviations, which may differ by any factor.
  const Eigen::VectorXd inverseNorms = basis.colwise().norm().cwiseInverse();
  const Eigen::MatrixXd unitColumns = basis * inverseNorms.asDiagonal();
  const Eigen::MatrixXd unitInverse = unitColumns.partialPivLu().inverse();
  const double errorGain = unitInverse.norm() / std::sqrt(basis.rows());
  FloatMatrix inverse = (inverseNorms.asDiagonal() * unitInverse).cast<float>();
  if (errorGain <= kMaxErrorGain && inverse.allFinite())
    return inverse;
  return std::nullopt;
}

} // namespace

Profile::Profile(std::shared_ptr<Device> owner, const readkv_profile_options &options)
    : device(std::move(owner)), tokenScales(options.token_scales != 0),
      fittedBits(options.fitted_bits) {
  checkProfileSizes(options.kv_heads, options.key_dim, options.value_dim);
  if (isRecorded(fittedBits))
    checkStoredBits("fitted_bits", fittedBits);
  requireRange("token_scales", options.token_scales, 0, 1);
  key = uploadSide("key", options.key_mean, options.key_basis, options.kv_heads, options.key_dim);
  value = uploadSide("value", options.value_mean, options.value_basis, options.kv_heads,
                     options.value_dim);
}

Profile::Side Profile::uploadSide(std::string_view side, const float *means, const float *bases,
                                  int64_t heads, int64_t dim) {
  require(means && bases, "{0}_mean and {0}_basis must not be null", side);
  requireFinite(side, "mean", std::span(means, heads * dim), heads);
  requireFinite(side, "basis", std::span(bases, heads * dim * dim), heads);

  FloatMatrix decoders(heads * dim, dim);
  FloatMatrix encoders(heads * dim, dim);
  for (int64_t head = 0; head < heads; ++head) {
    const Eigen::Map<const FloatMatrix> basis(bases + head * dim * dim, dim, dim);
    const std::optional<FloatMatrix> inverse = invert(basis.cast<double>());
    require(inverse.has_value(),
            "{}_basis must be invertible, but that of head {} is singular in float32", side, head);
    decoders.middleRows(head * dim, dim) = basis.transpose();
    encoders.middleRows(head * dim, dim) = inverse->transpose();
  }
  return {upload(means, {heads, dim}), upload(bases, {heads, dim, dim}),
          upload(decoders.data(), {heads, dim, dim}), upload(encoders.data(), {heads, dim, dim})};
}

readkv_array Profile::upload(const float *data, std::initializer_list<int64_t> sizes) {
  readkv_array array = readkv_dense_array(nullptr, READKV_F32, sizes.size(), sizes.begin());
  const size_t bytes = array.sizes[0] * array.strides[0] * sizeof(float);
  DeviceBuffer &buffer = *buffers.emplace_back(std::make_shared<DeviceBuffer>(*device));
  buffer.resize(bytes);
  array.data = buffer.getData();
  device->copy(array.data, data, bytes, READKV_HOST_TO_DEVICE, nullptr);
  device->synchronize(nullptr);
  return array;
}

std::vector<float> Profile::download(const readkv_array &array) const {
  std::vector<float> elements(array.sizes[0] * array.strides[0]);
  device->copy(elements.data(), array.data, elements.size() * sizeof(float), READKV_DEVICE_TO_HOST,
               nullptr);
  device->synchronize(nullptr);
  return elements;
}

ProfileArrays Profile::downloadArrays() const {
  ProfileArrays arrays(key.mean.sizes[0], key.mean.sizes[1], value.mean.sizes[1]);
  arrays.tokenScales = tokenScales;
  arrays.fittedBits = fittedBits;
  arrays.keyMean = download(key.mean);
  arrays.keyBasis = download(key.basis);
  arrays.valueMean = download(value.mean);
  arrays.valueBasis = download(value.basis);
  return arrays;
}

void Profile::checkCompatibility(const Device &user, const readkv_plan_options &options) const {
  if (device->getAddressSpace() != user.getAddressSpace())
    fail(READKV_INVALID_ARGUMENT, "the profile must be on the device and context {}, but is on {}",
         user.getName(), device->getName());
  const int64_t heads = key.mean.sizes[0];
  const int64_t keyDim = key.mean.sizes[1];
  const int64_t valueDim = value.mean.sizes[1];
  require(
      heads == options.kv_heads && keyDim == options.key_dim && valueDim == options.value_dim,
      "the profile must have (kv_heads, key_dim, value_dim) of ({}, {}, {}), but has ({}, {}, {})",
      options.kv_heads, options.key_dim, options.value_dim, heads, keyDim, valueDim);
}

} // namespace readkv
