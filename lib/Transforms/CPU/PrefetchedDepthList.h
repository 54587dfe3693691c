#ifndef READKV_TRANSFORMS_CPU_PREFETCHEDDEPTHLIST_H
#define READKV_TRANSFORMS_CPU_PREFETCHEDDEPTHLIST_H

#include "CPU/PrefetchQueue.h"
#include "Support/DepthList.h"

namespace mlir::readkv {

/// A depth list with the cache lines of its items, which its loops prefetch.
class PrefetchedDepthList : public DepthList {
public:
  /// One unpacking serves all heads, so there is one block of heads.
  PrefetchedDepthList(Builder &b, const DepthListSpec &spec)
      : DepthList(b, spec, /*headBlocks=*/1, b.getI16Type()) {}

  /// Builds a list of channels for each row of `depths` except row 0, whose digits are cached.
  void buildLevels(const Tile &weights, const Tile &depths);
  /// The list for row `index + 1` of those depths.
  PrefetchedDepthList selectLevel(Val index) const;

  void startKeyPrefetch() override { queue.emplace(PrefetchQueue::start(lines)); }

  Val lines;
  std::optional<PrefetchQueue> queue;

private:
  Val allocate(int64_t size, Type element) override;
  void prepareLoads(const Extent &extent, Val depths) override;
  void prefetchWhilePacking(int64_t itemCount) override;
  void prefetchNextKeyPage(const Extent &tokens, Val page) override;
  ValueRange getQueueBuffers() const override {
    return queue ? ValueRange(queue->buffers) : ValueRange();
  }

  int64_t levelCount = 0;
  Val level, knownDepths; ///< Null except in `buildLevels`.
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_CPU_PREFETCHEDDEPTHLIST_H
