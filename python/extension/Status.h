// Converts the C API's statuses to Python exceptions, and its handles to owning pointers.
#pragma once

#include "readkv/readkv.h"

#include <nanobind/nanobind.h>

#include <memory>

namespace readkv::python {

namespace nb = nanobind;

/// Throws the exception for `status`, with the runtime's message. Does not need the GIL.
void checkStatus(readkv_status status);

/// As checkStatus, but a failure that set errno raises OSError for `path`. Needs the GIL.
void checkFileStatus(readkv_status status, const nb::bytes &path);

/// Rejects a path that contains a null byte.
const char *getPathString(const nb::bytes &path);

/// Returns `function(arguments...)`, which runs without the GIL. It preserves errno.
template <typename Function, typename... Arguments>
readkv_status callWithoutGil(Function function, Arguments... arguments) {
  const nb::gil_scoped_release release;
  return function(arguments...);
}

template <typename T>
using Handle = std::shared_ptr<T>;

/// Calls `create(arguments..., &handle)` without the GIL, since it may compile or start a driver.
template <typename T, typename Create, typename... Arguments>
Handle<T> createHandle(Create create, void (*destroy)(T *), Arguments... arguments) {
  T *handle = nullptr;
  checkStatus(callWithoutGil(create, arguments..., &handle));
  return {handle, destroy};
}

void bindExceptions(nb::module_ &module);

} // namespace readkv::python
