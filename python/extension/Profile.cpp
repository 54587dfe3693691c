#include "Profile.h"

#include "Device.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <stdexcept>

namespace readkv::python {
namespace {

template <int Rank>
using HostFloats = nb::ndarray<const float, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

void constructProfile(Profile *self, const Device &device, const HostFloats<2> &keyMean,
                      const HostFloats<3> &keyBasis, const HostFloats<2> &valueMean,
                      const HostFloats<3> &valueBasis, bool tokenScales,
                      const std::optional<BitPair> &fittedBits) {
  if (valueMean.shape(0) != keyMean.shape(0) ||
      keyBasis.size() != keyMean.size() * keyMean.shape(1) ||
      valueBasis.size() != valueMean.size() * valueMean.shape(1))
    throw std::invalid_argument(
        "the means must have shape [kv_heads, dim], and the bases [kv_heads, dim, dim]");
  readkv_profile_options options;
  readkv_profile_options_init(&options, sizeof options);
  options.kv_heads = static_cast<int32_t>(keyMean.shape(0));
  options.key_dim = static_cast<int32_t>(keyMean.shape(1));
  options.value_dim = static_cast<int32_t>(valueMean.shape(1));
  options.token_scales = tokenScales;
  options.key_mean = keyMean.data();
  options.key_basis = keyBasis.data();
  options.value_mean = valueMean.data();
  options.value_basis = valueBasis.data();
  options.fitted_bits = convertPair(fittedBits.value_or(BitPair()));
  new (self) Profile{createHandle(readkv_profile_create, readkv_profile_destroy,
                                  device.getHandle().get(), &options)};
}

} // namespace

nb::tuple copyProfileTensors(const readkv_profile_options &options) {
  const auto copy = [](const float *data, std::initializer_list<size_t> shape) {
    return nb::ndarray<nb::numpy, const float>(data, shape).cast(nb::rv_policy::copy);
  };
  const size_t heads = options.kv_heads, keyDim = options.key_dim, valueDim = options.value_dim;
  return nb::make_tuple(copy(options.key_mean, {heads, keyDim}),
                        copy(options.key_basis, {heads, keyDim, keyDim}),
                        copy(options.value_mean, {heads, valueDim}),
                        copy(options.value_basis, {heads, valueDim, valueDim}));
}

void bindProfile(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Profile>(module, "Profile")
      .def("__init__", constructProfile, "device"_a, "key_mean"_a, "key_basis"_a, "value_mean"_a,
           "value_basis"_a, "token_scales"_a, "fitted_bits"_a.none());
}

} // namespace readkv::python
