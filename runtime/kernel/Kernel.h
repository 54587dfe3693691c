// A kernel on a device, ready to launch.
#pragma once

#include "kernel/Arguments.h"
#include "kernel/Device.h"

namespace readkv {

struct Artifact;

class Kernel {
public:
  Kernel(std::shared_ptr<Device> device, const Artifact &artifact);
  Kernel(const Kernel &) = delete;

  const Device &getDevice() const { return *device; }
  const LaunchData &getLaunchData() const { return data; }
  /// The launch data and its origin, as JSON.
  const std::string &getDescription() const { return description; }

  /// Monotonic in the sizes of the arguments, so the workspace of the largest call suffices for
  /// all.
  size_t computeWorkspaceSize(const Arguments &arguments, const Bounds &bounds) const;
  void launch(const Arguments &arguments, const Bounds &bounds,
              const readkv_execution &execution) const;

private:
  ChunkPlan planChunksFor(const Grid &grid, const Bounds &bounds) const;

  std::shared_ptr<Device> device;
  LaunchData data;
  std::string description;
  std::unique_ptr<Program> program;
};

} // namespace readkv
