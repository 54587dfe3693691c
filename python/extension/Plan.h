#pragma once

#include "Status.h"

namespace readkv::python {

/// Binds the standard kernels: PagedCache, PlanOptions, Plan and compile.
void bindPlan(nb::module_ &module);

} // namespace readkv::python
