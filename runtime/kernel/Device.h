// The interface of an execution target. host/ and cuda/ implement it.
#pragma once

#include "kernel/LaunchChunks.h"
#include "kernel/WorkspacePool.h"

#include <memory>

namespace readkv {

struct Launch {
  std::span<const uint64_t> words;
  Grid grid;
  ChunkPlan chunks;
  std::byte *workspace;
  void *stream;

  std::byte *getItemWorkspace() const { return workspace + chunks.headerBytes; }
};

/// A kernel's code, loaded on a device.
class Program {
public:
  virtual ~Program() = default;
  virtual void run(const Launch &launch) const = 0;
};

class Device {
public:
  virtual ~Device() = default;

  virtual std::string getName() const = 0;
  /// The compiler's target name.
  virtual std::string getTarget() const = 0;
  /// Identifies the device's properties that affect generated code, for the kernel cache's key.
  virtual std::string getIdentity() const = 0;
  /// Equal for devices that can use each other's memory. Null means the host's memory.
  virtual const void *getAddressSpace() const = 0;
  bool isHost() const { return getAddressSpace() == nullptr; }

  /// `launch` and this device must outlive the program.
  virtual std::unique_ptr<Program> load(const LaunchData &launch, const std::string &code) = 0;
  /// How many threads need scratch memory.
  virtual int32_t getScratchThreadCount() const = 0;
  /// The maximum number of budget groups that can use workspace concurrently.
  virtual int32_t getMaxConcurrentGroups() const = 0;
  virtual WorkspacePool &getWorkspacePool() = 0;

  /// `bytes` must be positive, and addresses must not be null.
  virtual void *allocate(size_t bytes) = 0;
  virtual void free(void *memory) = 0;
  virtual void copy(void *destination, const void *source, size_t bytes,
                    readkv_copy_direction direction, void *stream) = 0;
  virtual void zero(void *memory, size_t bytes, void *stream) = 0;
  virtual void synchronize(void *stream) = 0;
};

} // namespace readkv
