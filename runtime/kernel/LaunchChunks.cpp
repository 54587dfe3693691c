#include "kernel/LaunchChunks.h"

#include "support/Error.h"
#include "support/Math.h"

#include <algorithm>
#include <utility>

namespace readkv {
namespace {

/// Keeps the kernels' 32-bit sums of split counts from overflowing.
constexpr int64_t kMaxPackedSplits = 1 << 30;

size_t alignWorkspace(size_t bytes) {
  return ceilDiv(bytes, kWorkspaceAlignment) * kWorkspaceAlignment;
}

/// The index holds the first split of each work item, the total split count and a ticket counter.
size_t getIndexBytes(int64_t workItems) {
  return alignWorkspace((workItems + 2) * sizeof(int32_t));
}

/// The ring buffer holds the longest allowed work item and the splits in flight after it, so its
/// size does not depend on the call. If that exceeds the limit, it is sized by the page table.
ChunkPlan planPersistentChunks(const LaunchData &data, const Grid &grid, size_t limit) {
  constexpr int64_t kSplitsInFlight = 1024;
  constexpr size_t kMaxRingBytes = size_t{64} << 20;
  const int64_t maxItemSplits = READKV_MAX_TOKENS / data.splitTokens;
  const int64_t maxRingSplits = std::min(kMaxRingBytes, limit / 2) / data.splitBytes;
  const int64_t ringSplits =
      std::max<int64_t>(grid.splits, std::min(maxItemSplits + kSplitsInFlight, maxRingSplits));
  // A work item takes one word of the index. The other two words and the padding are fixed.
  const size_t fixedBytes = ringSplits * data.splitBytes + 2 * kWorkspaceAlignment;
  const size_t bytesPerItem = data.itemBytes + sizeof(int32_t);
  const auto getBytes = [&](int64_t workItems) {
    return alignWorkspace(fixedBytes + workItems * bytesPerItem);
  };
  const int64_t maxItems = std::min<int64_t>(grid.workItems, kMaxPackedSplits / maxItemSplits);
  const size_t bytes = std::min(getBytes(maxItems), std::max(limit, getBytes(1)));
  const int64_t workItems = std::min<int64_t>((bytes - fixedBytes) / bytesPerItem, maxItems);
  return {bytes, getIndexBytes(workItems), static_cast<int32_t>(workItems), 0,
          static_cast<int32_t>(ringSplits)};
}

ChunkPlan planDenseChunks(const Grid &grid, size_t limit, size_t scratchBytes,
                          int32_t maxConcurrentGroups) {
  const size_t groupBytes = grid.groupSize * grid.itemBytes;
  if (groupBytes == 0)
    return {scratchBytes, scratchBytes, grid.getGroupCount()};
  const __uint128_t groups = std::min(grid.getGroupCount(), maxConcurrentGroups);
  const auto bytes = static_cast<size_t>(std::min<__uint128_t>(
      scratchBytes + groups * groupBytes, std::max(limit, scratchBytes + groupBytes)));
  return {bytes, scratchBytes, static_cast<int32_t>((bytes - scratchBytes) / groupBytes)};
}

std::optional<ChunkPlan> planPackedChunks(const LaunchData &data, const Grid &grid,
                                          const Bounds &bounds) {
  const size_t packedSplitBytes = data.itemBytes + data.splitBytes;
  if (data.indexSymbol.empty() || grid.groupSize != 1 || bounds.totalTokens == Bounds::kNone)
    return std::nullopt;
  // A span may fill its first and its last split only in part.
  const int64_t packedSplits =
      std::min(bounds.totalTokens / data.splitTokens + int64_t{2} * grid.workItems,
               int64_t{grid.workItems} * grid.splits);
  const size_t indexBytes = getIndexBytes(grid.workItems);
  if (packedSplits > kMaxPackedSplits ||
      indexBytes + grid.splits * packedSplitBytes > bounds.workspaceLimit)
    return std::nullopt;

  const size_t totalBytes = indexBytes + packedSplits * packedSplitBytes;
  // The last work item of a chunk may extend past the end of the chunk.
  const int64_t chunkSize =
      totalBytes <= bounds.workspaceLimit
          ? packedSplits
          : (bounds.workspaceLimit - indexBytes) / packedSplitBytes - (grid.splits - 1);
  return ChunkPlan{std::min(totalBytes, bounds.workspaceLimit), indexBytes,
                   static_cast<int32_t>(chunkSize), static_cast<int32_t>(packedSplits)};
}

} // namespace

Grid computeGrid(const LaunchData &data, std::span<const uint64_t> words, const Bounds &bounds) {
  const int64_t workItems = data.workItems.evaluate(words);
  const int64_t padded = data.tokens.evaluate(words);
  require(workItems <= INT32_MAX, "one launch of {} takes at most {} work items, but this has {}",
          data.name, INT32_MAX, workItems);
  require(padded <= INT32_MAX,
          "one launch of {} takes at most {} tokens per work item, but this has {}", data.name,
          INT32_MAX, padded);
  const int64_t tokens = std::min(padded - data.tokens.offset, bounds.itemTokens);
  // A span may begin with the last token of a split.
  const int64_t spannedTokens = std::min(padded, tokens + data.splitTokens - 1);
  const int64_t splits = std::max<int64_t>(1, ceilDiv(spannedTokens, data.splitTokens));
  return {static_cast<int32_t>(workItems), static_cast<int32_t>(splits), tokens,
          data.itemBytes + splits * data.splitBytes, data.groupSize};
}

ChunkPlan planChunks(const LaunchData &data, const Grid &grid, const Bounds &bounds,
                     size_t scratchBytes, int32_t maxConcurrentGroups) {
  if (data.persistent)
    return planPersistentChunks(data, grid, bounds.workspaceLimit);
  const ChunkPlan dense =
      planDenseChunks(grid, bounds.workspaceLimit, scratchBytes, maxConcurrentGroups);
  const std::optional<ChunkPlan> packed = planPackedChunks(data, grid, bounds);
  if (!packed)
    return dense;
  // For equal workspace sizes, select the mode with fewer chunks.
  return std::pair(packed->bytes, ceilDiv(packed->packedSplits, packed->chunkSize)) <
                 std::pair(dense.bytes, ceilDiv(grid.getGroupCount(), dense.chunkSize))
             ? *packed
             : dense;
}

} // namespace readkv
