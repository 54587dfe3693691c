#include "kernel/Kernel.h"

#include "kernel/Artifact.h"
#include "support/Error.h"

namespace readkv {
namespace {

std::string describeArtifact(const Artifact &artifact) {
  nlohmann::json launch = artifact.launch;
  launch["origin"] = artifact.origin;
  return launch.dump();
}

} // namespace

Kernel::Kernel(std::shared_ptr<Device> device, const Artifact &artifact)
    : device(std::move(device)), data(artifact.launch), description(describeArtifact(artifact)),
      program(this->device->load(data, artifact.code)) {}

ChunkPlan Kernel::planChunksFor(const Grid &grid, const Bounds &bounds) const {
  return planChunks(data, grid, bounds, device->getScratchThreadCount() * data.scratchBytes,
                    device->getMaxConcurrentGroups());
}

size_t Kernel::computeWorkspaceSize(const Arguments &arguments, const Bounds &bounds) const {
  const Grid grid = computeGrid(data, arguments.getWords(), bounds);
  return grid.workItems == 0 ? 0 : planChunksFor(grid, bounds).bytes;
}

void Kernel::launch(const Arguments &arguments, const Bounds &bounds,
                    const readkv_execution &execution) const {
  const Grid grid = computeGrid(data, arguments.getWords(), bounds);
  if (grid.workItems == 0)
    return;
  const ChunkPlan chunks = planChunksFor(grid, bounds);
  const auto run = [&](void *workspace) {
    program->run({arguments.getWords(), grid, chunks, static_cast<std::byte *>(workspace),
                  execution.stream});
  };
  if (!execution.workspace && execution.workspace_bytes == READKV_POOLED_WORKSPACE) {
    const WorkspacePool::Lease lease(device->getWorkspacePool(), chunks.bytes, execution.stream);
    return run(lease.getData());
  }
  const size_t workspaceBytes = execution.workspace ? execution.workspace_bytes : 0;
  require(workspaceBytes >= chunks.bytes, "{} needs a workspace of {} bytes, but was given {}",
          data.name, chunks.bytes, workspaceBytes);
  requireAligned("the workspace", execution.workspace, kWorkspaceAlignment);
  run(execution.workspace);
}

} // namespace readkv
