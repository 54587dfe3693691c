// The container of cache files.
#pragma once

#include "Status.h"

namespace readkv::python {

struct Archive {
  static void bind(nb::module_ &module);

  /// The arrays that `handle` points to, if it was created from Python.
  nb::object tensorOwner;
  Handle<readkv_archive> handle;
};

} // namespace readkv::python
