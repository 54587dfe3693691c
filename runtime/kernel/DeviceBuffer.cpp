#include "kernel/DeviceBuffer.h"

#include "kernel/Device.h"
#include "support/Error.h"

#include <algorithm>
#include <sys/mman.h>

namespace readkv {
namespace {

/// Host buffers from this size are mapped, so that mremap resizes them without a copy.
constexpr size_t kMinMappedBytes = size_t{256} << 10;

void *checkMapping(void *memory, size_t bytes) {
  if (memory == MAP_FAILED)
    fail(READKV_OUT_OF_MEMORY, "cannot allocate {} bytes of host memory", bytes);
  // Attention streams through the pages, and runs faster with fewer TLB misses.
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

} // namespace

bool DeviceBuffer::isMapped(size_t bytes) const {
  return bytes >= kMinMappedBytes && !allocator.allocate && device->isHost();
}

void DeviceBuffer::allocate(size_t bytes) {
  if (isMapped(bytes))
    memory = checkMapping(
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), bytes);
  else if (allocator.allocate)
    memory = allocator.allocate(allocator.user, bytes, stream);
  else
    memory = device->allocate(bytes);
  if (!memory)
    fail(READKV_OUT_OF_MEMORY, "allocator.allocate returned null for {} bytes", bytes);
  size = bytes;
  requireAligned("the result of allocator.allocate", memory, kPageAlignment);
}

void DeviceBuffer::clear() noexcept {
  void *released = std::exchange(memory, nullptr);
  const size_t bytes = std::exchange(size, 0);
  if (!released)
    return;
  if (isMapped(bytes)) {
    munmap(released, bytes);
  } else if (allocator.allocate) {
    allocator.deallocate(allocator.user, released, stream);
  } else {
    try {
      device->free(released);
    } catch (const std::exception &) {
      return; // After a fork or during exit, the driver has already released the memory.
    }
  }
}

void DeviceBuffer::resize(size_t bytes) {
  if (bytes == 0)
    return clear();
  if (isMapped(size) && isMapped(bytes)) {
    memory = checkMapping(mremap(memory, size, bytes, MREMAP_MAYMOVE), bytes);
    size = bytes;
    return;
  }
  DeviceBuffer resized(*device, allocator);
  resized.setStream(stream);
  resized.allocate(bytes);
  if (memory) {
    device->copy(resized.memory, memory, std::min(size, bytes), READKV_DEVICE_TO_DEVICE, stream);
    if (!allocator.allocate)
      device->synchronize(stream);
  }
  swap(resized);
}

void DeviceBuffer::swap(DeviceBuffer &other) noexcept {
  std::swap(device, other.device);
  std::swap(allocator, other.allocator);
  std::swap(stream, other.stream);
  std::swap(memory, other.memory);
  std::swap(size, other.size);
}

} // namespace readkv
