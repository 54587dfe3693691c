#include "Status.h"

#include <cerrno>
#include <cstring>
#include <stdexcept>

namespace readkv::python {
namespace {

template <readkv_status Status>
struct StatusError : std::runtime_error {
  StatusError() : std::runtime_error(readkv_last_error()) {}
};

} // namespace

void checkStatus(readkv_status status) {
  switch (status) {
  case READKV_OK:
    return;
  case READKV_INVALID_ARGUMENT:
    throw std::invalid_argument(readkv_last_error());
  case READKV_COMPILE_ERROR:
    throw StatusError<READKV_COMPILE_ERROR>();
  case READKV_UNAVAILABLE:
    throw StatusError<READKV_UNAVAILABLE>();
  case READKV_OUT_OF_MEMORY:
    throw StatusError<READKV_OUT_OF_MEMORY>();
  case READKV_DEVICE_ERROR:
    throw StatusError<READKV_DEVICE_ERROR>();
  case READKV_INTERNAL_ERROR:
    break;
  }
  throw std::runtime_error(readkv_last_error());
}

void checkFileStatus(readkv_status status, const nb::bytes &path) {
  if (status == READKV_UNAVAILABLE && errno != 0) {
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, path.c_str());
    throw nb::python_error();
  }
  checkStatus(status);
}

const char *getPathString(const nb::bytes &path) {
  if (std::strlen(path.c_str()) != path.size())
    throw std::invalid_argument("path: expected no null byte, got one");
  return path.c_str();
}

void bindExceptions(nb::module_ &module) {
  nb::exception<StatusError<READKV_COMPILE_ERROR>>(module, "CompileError", PyExc_ValueError).doc() =
      "The compiler rejected a geometry, a target or a source.";
  nb::exception<StatusError<READKV_UNAVAILABLE>>(module, "UnavailableError", PyExc_RuntimeError)
      .doc() = "A driver, device, CPU feature, library or file is missing or incompatible.";
  nb::exception<StatusError<READKV_OUT_OF_MEMORY>>(module, "OutOfMemoryError", PyExc_MemoryError)
      .doc() = "The device is out of memory.";
  nb::exception<StatusError<READKV_DEVICE_ERROR>>(module, "DeviceError", PyExc_RuntimeError).doc() =
      "The CUDA driver reported a failure.";
}

} // namespace readkv::python
