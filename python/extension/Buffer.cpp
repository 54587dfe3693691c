#include "Buffer.h"

#include "Device.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

namespace readkv::python {
namespace {

struct Buffer {
  Buffer(const Device &device, size_t size) : size(size), gpuOrdinal(device.getGpu()) {
    const nb::gil_scoped_release release;
    void *address = nullptr;
    checkStatus(readkv_allocate(device.getHandle().get(), size, &address));
    // readkv_free fails only in an invalid context, whose memory the driver has already released.
    memory = {address,
              [handle = device.getHandle()](void *data) { readkv_free(handle.get(), data); }};
  }

  Array createView(std::string_view dtype, const std::vector<int64_t> &shape) const {
    Array array(memory, memory.get(), gpuOrdinal, dtype, shape);
    if (array.getDenseBytes() > size)
      throw std::invalid_argument("shape: expected at most the buffer's " + std::to_string(size) +
                                  " bytes, got " + std::to_string(array.getDenseBytes()));
    return array;
  }

  size_t size;
  int gpuOrdinal;
  std::shared_ptr<void> memory;
};

} // namespace

void bindBuffer(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Buffer>(module, "Buffer")
      .def(nb::init<const Device &, size_t>(), "device"_a, "nbytes"_a)
      .def("create_view", &Buffer::createView, "dtype"_a, "shape"_a);
}

} // namespace readkv::python
