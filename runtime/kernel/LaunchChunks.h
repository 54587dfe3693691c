// Divides the work items of a launch into chunks that reuse one workspace. docs/kernel-abi.md
// describes the dense, packed and persistent modes.
#pragma once

#include "kernel/LaunchData.h"

namespace readkv {

constexpr size_t kDefaultWorkspaceLimit = size_t{256} << 20;

/// Limits of a launch. A kernel writes NaN for a work item that exceeds one.
struct Bounds {
  static constexpr int64_t kNone = INT64_MAX;

  /// Exceeded only if one budget group needs more.
  size_t workspaceLimit = kDefaultWorkspaceLimit;
  /// The tokens in one work item's span, and in all spans together.
  int64_t itemTokens = kNone;
  int64_t totalTokens = kNone;
};

/// The amount of work in one launch.
struct Grid {
  int32_t workItems;
  int32_t splits;
  /// The maximum tokens of a work item, without the offset that pads the splits.
  int64_t tokens;
  /// The workspace of one work item with all its splits.
  size_t itemBytes;
  /// The work items of a budget group, which run in the same chunk.
  int32_t groupSize = 1;

  int32_t getGroupCount() const { return workItems / groupSize; }
};

struct ChunkPlan {
  /// The size of the workspace, and of its header, which holds scratch memory or the index.
  size_t bytes;
  size_t headerBytes;
  /// The size of a chunk: budget groups if dense, splits if packed, work items if persistent.
  int32_t chunkSize;
  /// An upper bound on the splits of all work items, or 0 if they are not packed.
  int32_t packedSplits = 0;
  /// For a persistent kernel, the splits that its ring has workspace for.
  int32_t ringSplits = 0;
};

Grid computeGrid(const LaunchData &data, std::span<const uint64_t> words, const Bounds &bounds);

/// Selects the mode with the smallest workspace, whose size is monotonic in `grid` and `bounds`.
/// `grid` must not be empty.
ChunkPlan planChunks(const LaunchData &data, const Grid &grid, const Bounds &bounds,
                     size_t scratchBytes, int32_t maxConcurrentGroups);

} // namespace readkv
