#include "ProfileFile.h"

#include "Profile.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <stdexcept>

namespace readkv::python {
namespace {

using namespace nb::literals;

using HostBases = nb::ndarray<float, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

struct ProfileFile {
  static ProfileFile open(const nb::bytes &path) {
    return {createHandle(readkv_profile_file_open, readkv_profile_file_close, getPathString(path))};
  }

  static ProfileFile parse(const nb::bytes &content) {
    return {createHandle(readkv_profile_file_parse, readkv_profile_file_close, content.data(),
                         content.size())};
  }

  nb::tuple copyTensors(int32_t layer) const {
    readkv_profile_options options;
    readkv_profile_options_init(&options, sizeof options);
    checkStatus(readkv_profile_file_get_layer(handle.get(), layer, &options));
    return copyProfileTensors(options);
  }

  BitPair getRates(int32_t layer, double readBits, const BitPair &storedBits) const {
    readkv_bit_pair rates{};
    checkStatus(readkv_profile_file_get_rates(handle.get(), layer, readBits,
                                              convertPair(storedBits), &rates));
    return {rates.key, rates.value};
  }

  bool isSensitive(int32_t layer, double keyBits) const {
    return readkv_profile_file_is_sensitive(handle.get(), layer, keyBits) != 0;
  }

  const char *getMetadata() const { return readkv_profile_file_get_metadata(handle.get()); }

  Handle<readkv_profile_file> handle;
};

nb::str computeChecksum(const nb::bytes &content) {
  char checksum[READKV_CHECKSUM_SIZE];
  checkStatus(readkv_profile_file_compute_checksum(content.data(), content.size(), checksum));
  return nb::str(checksum);
}

void computeRotation(uint64_t seed, const HostBases &keyBasis, const HostBases &valueBasis) {
  if (keyBasis.shape(0) != valueBasis.shape(0) || keyBasis.shape(1) != keyBasis.shape(2) ||
      valueBasis.shape(1) != valueBasis.shape(2) || keyBasis.shape(0) > INT32_MAX)
    throw std::invalid_argument("key_basis and value_basis must have shape [kv_heads, dim, dim]");
  checkStatus(readkv_compute_rotation(keyBasis.shape(0), keyBasis.shape(1), valueBasis.shape(1),
                                      seed, keyBasis.data(), valueBasis.data()));
}

BitPair splitRate(double readBits, const BitPair &storedBits, std::optional<double> keyLead) {
  readkv_bit_pair rates{};
  checkStatus(
      readkv_split_rate(readBits, convertPair(storedBits), keyLead ? &*keyLead : nullptr, &rates));
  return {rates.key, rates.value};
}

void checkFittedBits(const std::optional<BitPair> &fittedBits, const BitPair &storedBits) {
  checkStatus(readkv_check_fitted_bits(convertPair(fittedBits.value_or(BitPair())),
                                       convertPair(storedBits)));
}

} // namespace

void bindProfileFile(nb::module_ &module) {
  nb::class_<ProfileFile>(module, "ProfileFile")
      .def_static("open", &ProfileFile::open, "path"_a)
      .def_static("parse", &ProfileFile::parse, "content"_a)
      .def_static("compute_checksum", computeChecksum, "content"_a)
      .def("get_metadata", &ProfileFile::getMetadata)
      .def("copy_tensors", &ProfileFile::copyTensors, "layer"_a)
      .def("get_rates", &ProfileFile::getRates, "layer"_a, "read_bits"_a, "stored_bits"_a)
      .def("is_sensitive", &ProfileFile::isSensitive, "layer"_a, "key_bits"_a);

  module.def("compute_rotation", computeRotation, "seed"_a, "key_basis"_a.noconvert(),
             "value_basis"_a.noconvert());
  module.def("split_rate", splitRate, "read_bits"_a, "stored_bits"_a,
             "key_lead"_a.none() = nb::none());
  module.def("check_fitted_bits", checkFittedBits, "fitted_bits"_a.none(), "stored_bits"_a);
  module.attr("NOISE_BITS") = READKV_NOISE_BITS;
  module.attr("COMPACT_BITS") = nb::make_tuple(READKV_COMPACT_KEY_BITS, READKV_COMPACT_VALUE_BITS);
}

} // namespace readkv::python
