// An open device, and copies to and from its memory.
#pragma once

#include "Array.h"

namespace readkv::python {

/// A CUstream, as Python passes it.
using Stream = uintptr_t;

inline void *toStreamHandle(Stream stream) { return reinterpret_cast<void *>(stream); }

class Device {
public:
  /// `gompParallel` is the address of an OpenMP library's GOMP_parallel, whose threads then run the
  /// CPU's kernels, or 0.
  Device(const char *name, int32_t threads, uintptr_t gompParallel);
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;

  const Handle<readkv_device> &getHandle() const { return device; }
  int getGpu() const { return gpuOrdinal; }

  /// The view of an optional array, which is all zero for null.
  readkv_array getView(const Array *array, const char *name, Access access = Access::Read) const {
    return array ? array->getView(gpuOrdinal, name, access) : readkv_array{};
  }

  /// A null `workspace` selects the device's workspace pool.
  readkv_execution createExecution(const Array *workspace, Stream stream) const {
    if (!workspace)
      return {nullptr, READKV_POOLED_WORKSPACE, toStreamHandle(stream)};
    return {getView(workspace, "workspace", Access::Write).data, workspace->getDenseBytes(),
            toStreamHandle(stream)};
  }

  static void bind(nb::module_ &module);

private:
  void copy(const Array &destination, const Array &source, Stream stream) const;
  Array download(const Array &array, Stream stream) const;

  Handle<readkv_device> device;
  int gpuOrdinal = kHost;
};

} // namespace readkv::python
