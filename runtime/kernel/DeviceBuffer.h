// Resizable device memory.
#pragma once

#include "readkv/readkv.h"

#include <cstddef>

namespace readkv {

class Device;

class DeviceBuffer {
public:
  /// Creates an empty buffer. `device` must outlive it. An `allocator` of zeros selects the
  /// device's own.
  explicit DeviceBuffer(Device &device, const readkv_allocator &allocator = {})
      : device(&device), allocator(allocator) {}
  DeviceBuffer(DeviceBuffer &&other) noexcept : DeviceBuffer(*other.device) { swap(other); }
  DeviceBuffer &operator=(DeviceBuffer &&other) noexcept {
    swap(other);
    return *this;
  }
  ~DeviceBuffer() { clear(); }

  std::byte *getData() const { return static_cast<std::byte *>(memory); }
  size_t getSize() const { return size; }
  const readkv_allocator &getAllocator() const { return allocator; }

  /// The stream of all unfinished work on the memory, on which it is also resized and freed.
  void setStream(void *newStream) { stream = newStream; }

  /// Keeps the contents up to the smaller size. The address may change. A failure changes nothing.
  void resize(size_t bytes);
  /// Frees the memory.
  void clear() noexcept;

private:
  bool isMapped(size_t bytes) const;
  void allocate(size_t bytes);
  void swap(DeviceBuffer &other) noexcept;

  Device *device;
  readkv_allocator allocator;
  void *stream = nullptr;
  void *memory = nullptr;
  size_t size = 0;
};

} // namespace readkv
