// Kernels compiled from the caller's own MLIR.
#include "api/Boundary.h"

#include <nlohmann/json.hpp>

using namespace readkv;

namespace {

const Kernel &getKernel(const readkv_kernel *kernel) {
  return *requireNonNull(kernel, "kernel").kernel;
}

Arguments bindPositionalArguments(const LaunchData &launch, const readkv_argument *values,
                                  size_t count) {
  require(count == launch.parameters.size(), "{} takes {} arguments, but was given {}", launch.name,
          launch.parameters.size(), count);
  Arguments arguments(launch);
  for (size_t i = 0; i < count; ++i) {
    const readkv_argument &value = (&requireNonNull(values, "arguments"))[i];
    if (value.array)
      arguments.setArray(launch.parameters[i], *value.array);
    else
      arguments.setScalar(launch.parameters[i], value.scalar);
  }
  return arguments;
}

} // namespace

readkv_status readkv_kernel_create(readkv_device *device, const char *source,
                                   readkv_kernel **kernel) {
  return translateExceptions([&] {
    readkv_kernel *&result = resetOutput(kernel, "kernel");
    const std::string text = &requireNonNull(source, "source");
    result = new readkv_kernel{requireNonNull(device, "device").store->get({{"source", text}})};
  });
}

void readkv_kernel_destroy(readkv_kernel *kernel) { delete kernel; }

const char *readkv_kernel_describe(const readkv_kernel *kernel) {
  return kernel ? kernel->kernel->getDescription().c_str() : "";
}

readkv_status readkv_kernel_workspace_size(const readkv_kernel *kernel,
                                           const readkv_argument *arguments, size_t count,
                                           size_t *bytes) {
  return translateExceptions([&] {
    const Kernel &self = getKernel(kernel);
    requireNonNull(bytes, "bytes") = self.computeWorkspaceSize(
        bindPositionalArguments(self.getLaunchData(), arguments, count), Bounds());
  });
}

readkv_status readkv_kernel_launch(const readkv_kernel *kernel, const readkv_argument *arguments,
                                   size_t count, const readkv_execution *execution) {
  return translateExceptions([&] {
    const Kernel &self = getKernel(kernel);
    self.launch(bindPositionalArguments(self.getLaunchData(), arguments, count), Bounds(),
                requireNonNull(execution, "execution"));
  });
}
