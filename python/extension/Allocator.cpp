#include "Allocator.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

namespace readkv::python {
namespace {

/// No exception may propagate through the C API.
thread_local std::exception_ptr pendingError;

} // namespace

readkv_status Allocator::synchronize(Stream stream) const {
  return callWithoutGil(readkv_synchronize, device->getHandle().get(), toStreamHandle(stream));
}

void *Allocator::allocate(void *user, size_t bytes, void *stream) noexcept {
  const nb::gil_scoped_acquire acquire;
  auto &self = *static_cast<Allocator *>(user);
  try {
    auto [memory, memoryStream] =
        nb::cast<std::pair<Array, std::optional<Stream>>>(self.function(bytes));
    if (memoryStream && toStreamHandle(*memoryStream) != stream)
      checkStatus(self.synchronize(*memoryStream));
    void *address = self.device->getView(&memory, "the allocated memory", Access::Write).data;
    self.allocations.emplace(address, Allocation{std::move(memory), memoryStream});
    return address;
  } catch (...) {
    pendingError = std::current_exception();
    return nullptr;
  }
}

void Allocator::deallocate(void *user, void *memory, void *stream) noexcept {
  const nb::gil_scoped_acquire acquire;
  auto &self = *static_cast<Allocator *>(user);
  const auto node = self.allocations.extract(memory);
  // This fails only after a fork, during exit or in an invalid context, where no work is queued.
  if (const auto lastStream = reinterpret_cast<Stream>(stream); node.mapped().stream != lastStream)
    self.synchronize(lastStream);
}

void Allocator::rethrowPendingError(readkv_status status) {
  if (!pendingError)
    return;
  try {
    std::rethrow_exception(std::exchange(pendingError, nullptr));
  } catch (const nb::python_error &error) {
    if (status != READKV_OK || !error.matches(PyExc_MemoryError))
      throw;
  }
}

} // namespace readkv::python
