#include "kernel/WorkspacePool.h"

#include "kernel/Device.h"
#include "support/Process.h"

namespace readkv {

WorkspacePool::Buffers::node_type WorkspacePool::extractBuffer(void *stream) {
  const std::lock_guard lock(getForkSafeMutex());
  const auto found = idleBuffers.find(stream);
  return idleBuffers.extract(found != idleBuffers.end() ? found
                                                        : idleBuffers.emplace(stream, device));
}

WorkspacePool::Lease::Lease(WorkspacePool &pool, size_t bytes, void *stream)
    : pool(pool), node(pool.extractBuffer(pool.device.isHost() ? nullptr : stream)) {
  DeviceBuffer &buffer = node.mapped();
  if (buffer.getSize() >= bytes)
    return;
  if (buffer.getData())
    pool.device.synchronize(stream);
  buffer.clear();
  // The margin lets a sequence grow by several pages before the next allocation.
  buffer.resize(bytes + bytes / 8);
}

WorkspacePool::Lease::~Lease() {
  const std::lock_guard lock(getForkSafeMutex());
  pool.idleBuffers.insert(std::move(node));
}

} // namespace readkv
