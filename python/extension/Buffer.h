#pragma once

#include "Status.h"

namespace readkv::python {

/// Binds Buffer, an allocation of device memory.
void bindBuffer(nb::module_ &module);

} // namespace readkv::python
