#pragma once

#include "Status.h"

namespace readkv::python {

/// Binds Kernel, which runs the caller's own MLIR.
void bindKernel(nb::module_ &module);

} // namespace readkv::python
