// A view of an argument for the duration of one call. It costs a fraction of an Array, which goes
// through a DLPack capsule.
#pragma once

#include "Status.h"

namespace readkv::python {

/// Sets `view` if `source` is a NumPy array or a PyTorch tensor of rank 4 on `gpu` that needs no
/// conversion. Otherwise returns false.
bool borrowArray(nb::handle source, int gpu, readkv_array &view);

} // namespace readkv::python
