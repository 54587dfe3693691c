// A readkv_allocator that gets its memory from a Python function.
#pragma once

#include "Device.h"

#include <exception>
#include <map>

namespace readkv::python {

class Allocator {
public:
  /// `function(nbytes)` returns an Array that owns new memory, and the stream on which the reuse of
  /// that memory is ordered, or None if the memory is idle and must be idle when it is freed.
  Allocator(nb::callable function, std::shared_ptr<Device> device)
      : function(std::move(function)), device(std::move(device)) {}
  Allocator(const Allocator &) = delete;

  readkv_allocator getCallbacks() { return {allocate, deallocate, this}; }

  /// After a C call that returned `status`: raises what `function` raised on this thread. A
  /// MemoryError is discarded if the call succeeded, as when a page pool could not be shrunk.
  static void rethrowPendingError(readkv_status status);

private:
  struct Allocation {
    Array memory;
    std::optional<Stream> stream;
  };

  static void *allocate(void *user, size_t bytes, void *stream) noexcept;
  static void deallocate(void *user, void *memory, void *stream) noexcept;
  readkv_status synchronize(Stream stream) const;

  nb::callable function;
  std::shared_ptr<Device> device;
  /// By address. Guarded by the GIL.
  std::map<void *, Allocation> allocations;
};

} // namespace readkv::python
