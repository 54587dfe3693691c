#include "Device.h"

#include <atomic>
#include <stdexcept>
#include <vector>

namespace readkv::python {
namespace {

/// The OpenMP libraries of GNU, LLVM and Intel all export this, so none of them is linked.
using GompParallel = void (*)(void (*body)(void *), void *data, unsigned threads, unsigned flags);

/// A readkv_parallel_for.
void runOnOpenMP(void *gompParallel, int32_t count, void (*task)(void *, int32_t), void *argument) {
  std::atomic<int32_t> next = 0;
  auto work = [&] {
    for (int32_t index = next++; index < count; index = next++)
      task(argument, index);
  };
  // Always the whole team, because libgomp terminates the threads that a smaller team omits.
  reinterpret_cast<GompParallel>(gompParallel)(
      [](void *data) { (*static_cast<decltype(work) *>(data))(); }, &work, 0, 0);
}

Handle<readkv_device> openDevice(const char *name, int32_t threads, uintptr_t gompParallel) {
  readkv_device_options options;
  readkv_device_options_init(&options, sizeof options);
  options.threads = threads;
  options.parallel_for = gompParallel != 0 ? runOnOpenMP : nullptr;
  options.parallel_for_user = reinterpret_cast<void *>(gompParallel);
  return createHandle(readkv_device_open, readkv_device_close, name, &options);
}

} // namespace

Device::Device(const char *name, int32_t threads, uintptr_t gompParallel)
    : device(openDevice(name, threads, gompParallel)) {
  const std::string resolved = readkv_device_name(device.get());
  if (const size_t colon = resolved.find(':'); colon != std::string::npos)
    gpuOrdinal = std::stoi(resolved.substr(colon + 1));
}

void Device::copy(const Array &destination, const Array &source, Stream stream) const {
  const bool toHost = destination.getGpu() == kHost;
  const bool fromHost = !toHost && source.getGpu() == kHost;
  void *to = destination.getView(toHost ? kHost : gpuOrdinal, "destination", Access::Write).data;
  const void *from = source.getView(fromHost ? kHost : gpuOrdinal, "source").data;
  const size_t bytes = source.getDenseBytes();
  if (destination.getDenseBytes() != bytes)
    throw std::invalid_argument("source and destination must have the same size in bytes");
  const readkv_copy_direction direction = toHost     ? READKV_DEVICE_TO_HOST
                                          : fromHost ? READKV_HOST_TO_DEVICE
                                                     : READKV_DEVICE_TO_DEVICE;
  nb::gil_scoped_release release;
  checkStatus(readkv_copy(device.get(), to, from, bytes, direction, toStreamHandle(stream)));
}

Array Device::download(const Array &array, Stream stream) const {
  const auto *first = static_cast<const std::byte *>(getView(&array, "array").data);
  const auto [begin, end] = array.getByteRange();
  const auto host = std::make_shared<std::vector<std::byte>>(end - begin);
  {
    nb::gil_scoped_release release;
    checkStatus(readkv_copy(device.get(), host->data(), first + begin, host->size(),
                            READKV_DEVICE_TO_HOST, toStreamHandle(stream)));
    checkStatus(readkv_synchronize(device.get(), toStreamHandle(stream)));
  }
  return array.relocateToHost(host, host->data() - begin);
}

void Device::bind(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Device>(module, "Device")
      .def(nb::init<const char *, int32_t, uintptr_t>(), "name"_a, "threads"_a = 0,
           "gomp_parallel"_a = 0)
      .def_prop_ro("name", [](const Device &self) { return readkv_device_name(self.device.get()); })
      .def("copy", &Device::copy, "destination"_a, "source"_a, "stream"_a)
      .def("download", &Device::download, "array"_a, "stream"_a)
      .def(
          "zero",
          [](const Device &self, const Array &array, Stream stream) {
            void *data = self.getView(&array, "array", Access::Write).data;
            const size_t bytes = array.getDenseBytes();
            nb::gil_scoped_release release;
            checkStatus(readkv_zero(self.device.get(), data, bytes, toStreamHandle(stream)));
          },
          "array"_a, "stream"_a)
      .def(
          "synchronize",
          [](const Device &self, Stream stream) {
            checkStatus(readkv_synchronize(self.device.get(), toStreamHandle(stream)));
          },
          "stream"_a, nb::call_guard<nb::gil_scoped_release>());
}

} // namespace readkv::python
