// A profile on a device, and conversions of its options.
#pragma once

#include "Status.h"

#include <utility>

namespace readkv::python {

/// The bits of a key and of a value.
using BitPair = std::pair<double, double>;

inline readkv_bit_pair convertPair(const BitPair &pair) { return {pair.first, pair.second}; }

struct Profile {
  Handle<readkv_profile> handle;
};

/// NumPy copies of key_mean, key_basis, value_mean and value_basis.
nb::tuple copyProfileTensors(const readkv_profile_options &options);

void bindProfile(nb::module_ &module);

} // namespace readkv::python
