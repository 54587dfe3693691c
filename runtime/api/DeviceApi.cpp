// Devices, their memory, and arrays.
#include "api/Boundary.h"
#include "cuda/CudaDevice.h"
#include "host/HostDevice.h"

#include <charconv>

using namespace readkv;

namespace {

std::shared_ptr<Device> openDevice(std::string_view name, const readkv_device_options &options) {
  if (name == "cpu")
    return openHostDevice(options);
  if (name == "cuda")
    return openCudaDevice(std::nullopt);
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    int ordinal = -1;
    if (std::from_chars(name.begin() + prefix.size(), name.end(), ordinal).ptr == name.end() &&
        ordinal >= 0)
      return openCudaDevice(ordinal);
  }
  fail(READKV_INVALID_ARGUMENT, R"(the device must be "cpu", "cuda" or "cuda:N", but is "{}")",
       name);
}

Device &getDevice(readkv_device *device) { return *requireNonNull(device, "device").store->device; }

} // namespace

void readkv_device_options_init(readkv_device_options *options, size_t size) {
  initOptions(options, size, {});
}

readkv_status readkv_device_open(const char *name, const readkv_device_options *options,
                                 readkv_device **device) {
  return translateExceptions([&] {
    readkv_device *&result = resetOutput(device, "device");
    result = new readkv_device(
        openDevice(&requireNonNull(name, "name"),
                   options ? resolveOptions(options, {}) : readkv_device_options{}));
  });
}

void readkv_device_close(readkv_device *device) { delete device; }

const char *readkv_device_name(const readkv_device *device) {
  return device ? device->name.c_str() : "";
}

readkv_status readkv_allocate(readkv_device *device, size_t bytes, void **memory) {
  return translateExceptions([&] {
    void *&result = resetOutput(memory, "memory");
    if (Device &owner = getDevice(device); bytes != 0)
      result = owner.allocate(bytes);
  });
}

readkv_status readkv_free(readkv_device *device, void *memory) {
  return translateExceptions([&] {
    if (Device &owner = getDevice(device); memory)
      owner.free(memory);
  });
}

readkv_status readkv_copy(readkv_device *device, void *destination, const void *source,
                          size_t bytes, readkv_copy_direction direction, void *stream) {
  return translateExceptions([&] {
    requireRange<int>("direction", direction, READKV_HOST_TO_DEVICE, READKV_DEVICE_TO_DEVICE);
    require((destination && source) || bytes == 0, "destination and source must not be null");
    if (Device &owner = getDevice(device); bytes != 0)
      owner.copy(destination, source, bytes, direction, stream);
  });
}

readkv_status readkv_zero(readkv_device *device, void *memory, size_t bytes, void *stream) {
  return translateExceptions([&] {
    require(memory || bytes == 0, "memory must not be null");
    if (Device &owner = getDevice(device); bytes != 0)
      owner.zero(memory, bytes, stream);
  });
}

readkv_status readkv_synchronize(readkv_device *device, void *stream) {
  return translateExceptions([&] { getDevice(device).synchronize(stream); });
}

readkv_array readkv_dense_array(void *data, readkv_dtype dtype, int32_t rank,
                                const int64_t *sizes) {
  readkv_array array{data, dtype, rank, {}, {}};
  // The function that receives the array rejects its rank.
  if (rank < 0 || rank > READKV_MAX_RANK)
    return array;
  uint64_t stride = 1;
  for (int32_t dimension = rank - 1; dimension >= 0; --dimension) {
    array.sizes[dimension] = sizes[dimension];
    array.strides[dimension] = static_cast<int64_t>(stride);
    stride *= sizes[dimension];
  }
  return array;
}
