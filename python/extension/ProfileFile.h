// Profile files, the default rotation, and the rules on rates.
#pragma once

#include "Status.h"

namespace readkv::python {

void bindProfileFile(nb::module_ &module);

} // namespace readkv::python
