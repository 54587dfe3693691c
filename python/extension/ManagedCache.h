#pragma once

#include "Status.h"

namespace readkv::python {

/// Binds ManagedCache, CacheInfo and RecursiveLock.
void bindManagedCache(nb::module_ &module);

} // namespace readkv::python
