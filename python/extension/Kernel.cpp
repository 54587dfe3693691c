#include "Kernel.h"

#include "Device.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace readkv::python {
namespace {

using Argument = std::variant<const Array *, double>;

struct Kernel {
  Kernel(std::shared_ptr<Device> owner, const char *source)
      : device(std::move(owner)), kernel(createHandle(readkv_kernel_create, readkv_kernel_destroy,
                                                      device->getHandle().get(), source)) {}

  void launch(const std::vector<Argument> &values, Stream stream) const {
    std::vector<readkv_array> arrays(values.size());
    std::vector<readkv_argument> arguments(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (const double *scalar = std::get_if<double>(&values[i])) {
        arguments[i].scalar = *scalar;
        continue;
      }
      const std::string name = "argument " + std::to_string(i);
      arrays[i] = device->getView(std::get<const Array *>(values[i]), name.c_str());
      arguments[i].array = &arrays[i];
    }
    const readkv_execution execution = device->createExecution(nullptr, stream);
    checkStatus(callWithoutGil(readkv_kernel_launch, kernel.get(), arguments.data(),
                               arguments.size(), &execution));
  }

  std::shared_ptr<Device> device;
  Handle<readkv_kernel> kernel;
};

} // namespace

void bindKernel(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Kernel>(module, "Kernel")
      .def(nb::init<std::shared_ptr<Device>, const char *>(), "device"_a, "source"_a)
      .def("describe", [](const Kernel &self) { return readkv_kernel_describe(self.kernel.get()); })
      .def("launch", &Kernel::launch, "arguments"_a, "stream"_a);
}

} // namespace readkv::python
