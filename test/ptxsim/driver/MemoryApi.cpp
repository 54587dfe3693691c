#include "driver/Driver.h"

#include <cstring>

using namespace ptxsim;

namespace {

constexpr int kPointerMemoryType = 2;
constexpr int kPointerIsManaged = 8;
constexpr int kPointerDeviceOrdinal = 9;
constexpr int kDeviceMemoryType = 2;

struct DevicePointer {
  uint64_t address;
};

void *getHostPointer(Driver &driver, DevicePointer pointer, size_t bytes) {
  const Allocation *allocation = driver.memory.find(pointer.address, bytes);
  require(allocation != nullptr);
  return allocation->at(pointer.address);
}

template <class Void>
Void *getHostPointer(Driver &, Void *host, size_t) {
  require(host != nullptr);
  return host;
}

int getPointerAttribute(Driver &driver, int attribute, uint64_t address) {
  require(attribute == kPointerMemoryType || attribute == kPointerIsManaged ||
          attribute == kPointerDeviceOrdinal);
  const Allocation *allocation = driver.memory.find(address, 1);
  if (!allocation || attribute == kPointerIsManaged)
    return 0;
  if (attribute == kPointerMemoryType)
    return kDeviceMemoryType;
  return driver.contexts[1].resources.allocations.contains(allocation->address) ? 1 : 0;
}

template <class Target, class Source>
int copyMemory(const char *name, Target target, Source source, size_t bytes,
               void *stream = nullptr) {
  return runDriverCall(name, Precondition::Context, [&](Driver &driver) {
    Driver::getResources().submit(stream, [=, &driver] {
      if (bytes != 0)
        std::memmove(getHostPointer(driver, target, bytes), getHostPointer(driver, source, bytes),
                     bytes);
    });
  });
}

template <class T>
int fillMemory(const char *name, uint64_t address, T value, size_t count, void *stream = nullptr) {
  return runDriverCall(name, Precondition::Context, [&](Driver &driver) {
    require(address % sizeof(T) == 0 && count <= GlobalMemory::kCapacity);
    Driver::getResources().submit(stream, [=, &driver] {
      if (count != 0)
        std::fill_n(static_cast<T *>(getHostPointer(driver, {address}, count * sizeof(T))), count,
                    value);
    });
  });
}

} // namespace

PTXSIM_EXPORT int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  return runDriverCall(__func__, Precondition::Context, [&](Driver &driver) {
    Driver::getResources().requireNoCapture();
    require(address && bytes != 0);
    GlobalMemory::Handle allocation = driver.memory.allocate(bytes, Space::Global);
    *address = allocation->address;
    Driver::getResources().allocations.emplace(*address, std::move(allocation));
  });
}

PTXSIM_EXPORT int cuMemFree_v2(uint64_t address) {
  return runDriverCall(__func__, Precondition::Context, [&](Driver &) {
    Driver::getResources().requireNoCapture();
    require(address == 0 || Driver::getResources().allocations.erase(address) != 0);
  });
}

PTXSIM_EXPORT int cuMemGetInfo_v2(size_t *free, size_t *total) {
  return runDriverCall(__func__, Precondition::Context, [&](Driver &driver) {
    requireOutput(free) = driver.memory.getFreeBytes();
    requireOutput(total) = GlobalMemory::kCapacity;
  });
}

PTXSIM_EXPORT int cuPointerGetAttribute(void *value, int attribute, uint64_t address) {
  return runDriverCall(__func__, Precondition::Initialized, [&](Driver &driver) {
    getHostPointer(driver, {address}, 1);
    requireOutput(static_cast<int *>(value)) = getPointerAttribute(driver, attribute, address);
  });
}

/// Unlike cuPointerGetAttribute, this succeeds for an unknown address.
PTXSIM_EXPORT int cuPointerGetAttributes(unsigned count, const int *attributes, void **values,
                                         uint64_t address) {
  return runDriverCall(__func__, Precondition::Initialized, [&](Driver &driver) {
    require(attributes && values);
    for (unsigned i = 0; i < count; ++i)
      requireOutput(static_cast<int *>(values[i])) =
          getPointerAttribute(driver, attributes[i], address);
  });
}

PTXSIM_EXPORT int cuMemcpyHtoD_v2(uint64_t target, const void *source, size_t bytes) {
  return copyMemory(__func__, DevicePointer{target}, source, bytes);
}

PTXSIM_EXPORT int cuMemcpyDtoH_v2(void *target, uint64_t source, size_t bytes) {
  return copyMemory(__func__, target, DevicePointer{source}, bytes);
}

PTXSIM_EXPORT int cuMemcpyDtoD_v2(uint64_t target, uint64_t source, size_t bytes) {
  return copyMemory(__func__, DevicePointer{target}, DevicePointer{source}, bytes);
}

PTXSIM_EXPORT int cuMemcpyHtoDAsync_v2(uint64_t target, const void *source, size_t bytes,
                                       void *stream) {
  return copyMemory(__func__, DevicePointer{target}, source, bytes, stream);
}

PTXSIM_EXPORT int cuMemcpyDtoHAsync_v2(void *target, uint64_t source, size_t bytes, void *stream) {
  return copyMemory(__func__, target, DevicePointer{source}, bytes, stream);
}

PTXSIM_EXPORT int cuMemcpyDtoDAsync_v2(uint64_t target, uint64_t source, size_t bytes,
                                       void *stream) {
  return copyMemory(__func__, DevicePointer{target}, DevicePointer{source}, bytes, stream);
}

PTXSIM_EXPORT int cuMemsetD8_v2(uint64_t address, uint8_t value, size_t count) {
  return fillMemory(__func__, address, value, count);
}

PTXSIM_EXPORT int cuMemsetD32_v2(uint64_t address, uint32_t value, size_t count) {
  return fillMemory(__func__, address, value, count);
}

PTXSIM_EXPORT int cuMemsetD8Async(uint64_t address, uint8_t value, size_t count, void *stream) {
  return fillMemory(__func__, address, value, count, stream);
}

PTXSIM_EXPORT int cuMemsetD32Async(uint64_t address, uint32_t value, size_t count, void *stream) {
  return fillMemory(__func__, address, value, count, stream);
}
