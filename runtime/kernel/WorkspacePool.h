// The workspaces of the calls that pass READKV_POOLED_WORKSPACE.
#pragma once

#include "kernel/DeviceBuffer.h"

#include <map>

namespace readkv {

/// All caches of a device share it, so a model needs one workspace and not one per layer. A buffer
/// is reused only on its stream, where queued work may still access it. Thread-safe.
class WorkspacePool {
  using Buffers = std::multimap<void *, DeviceBuffer>;

public:
  /// Exclusive use of a buffer of at least `bytes` bytes, for work on `stream`.
  class Lease {
  public:
    Lease(WorkspacePool &pool, size_t bytes, void *stream);
    Lease(const Lease &) = delete;
    ~Lease();

    std::byte *getData() const { return node.mapped().getData(); }

  private:
    WorkspacePool &pool;
    Buffers::node_type node;
  };

  explicit WorkspacePool(Device &device) : device(device) {}

private:
  Buffers::node_type extractBuffer(void *stream);

  Device &device;
  /// By stream. Guarded by getForkSafeMutex.
  Buffers idleBuffers;
};

} // namespace readkv
