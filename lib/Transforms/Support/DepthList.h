// The items of a `readkv.prefix_dot` sorted by depth, with their addresses and quantized weights.
#ifndef READKV_TRANSFORMS_SUPPORT_DEPTHLIST_H
#define READKV_TRANSFORMS_SUPPORT_DEPTHLIST_H

#include "Support/Arrays.h"

namespace mlir::readkv {

struct DepthListSpec {
  const Pages &pages;
  CodesType codes;
  int64_t heads;
  bool isBalanced; ///< As for `readkv.prefix_dot`.
};

/// Each backend has a subclass, which fills `addresses` and may prefetch the digits.
class DepthList {
public:
  virtual ~DepthList() = default;

  /// Builds the list for the weights and depths of `op`, before the splits if they share it.
  void buildFor(PrefixDotOp op);

  struct Totals {
    Val buffer, offset;
    int64_t stride;
  };
  /// Multiplies one worker's steps of the list, for one block of heads.
  void multiplyRuns(Val headBlock, Val worker, Val base, const Totals &totals) const;

  /// Must precede `forEachKeyPage`.
  virtual void startKeyPrefetch() {}
  /// Builds a job for each block of heads and each live page of the tile.
  void forEachKeyPage(function_ref<void(Val headBlock, Val base, Val firstToken)> body);

  /// The number of subgroups over which the steps of the list are distributed round-robin.
  int getWorkerCount() const;

  const int64_t heads, headBlocks;

protected:
  /// `wideType` is the type of the 16-bit weights.
  DepthList(Builder &b, const DepthListSpec &spec, int64_t headBlocks, Type wideType);
  DepthList(const DepthList &) = default;

  /// If `depths` is null, all stored bits are read.
  void build(const Tile &weights, Val depths);
  /// Returns a function from an item, or a vector of items, to its byte offset in the page pool.
  std::function<Val(Val)> buildAddressing(const Extent &extent);
  Type getAddressType() const { return codes.isKeys() ? b.getI32Type() : b.getI64Type(); }

  /// Allocates a buffer that `multiplyRuns` reads.
  virtual Val allocate(int64_t size, Type element) { return b.createBuffer(size, element); }
  /// `build` calls these before and after it packs the weights.
  virtual void prepareLoads(const Extent & /*extent*/, Val /*depths*/) {}
  virtual void finishLoads(const Extent & /*extent*/) {}
  virtual void prefetchWhilePacking(int64_t /*itemCount*/) {}
  virtual void prefetchNextKeyPage(const Extent & /*tokens*/, Val /*page*/) {}
  /// The `queue` operands of `readkv.stream`.
  virtual ValueRange getQueueBuffers() const { return {}; }

  /// The depths whose weights have one precision, and their range of the list.
  struct Tier {
    SmallVector<int32_t> depths;
    int firstBound;
    int64_t run;            ///< The maximum number of items in a run.
    int firstDepthCost = 1; ///< An item of the first depth counts as this many items.
    Val packed, scales, sums;

    // `ends` are the list positions at which the tier's depths begin and end.
    Val countRuns(ArrayRef<Val> ends) const;
    Val getRunBegin(ArrayRef<Val> ends, Val index) const;
  };

  Builder &b;
  const Pages &pages;
  CodesType codes;
  CodeAttr code;
  int depthCount;        ///< The number of non-zero depths.
  int64_t maxLength = 0; ///< The maximum length of the padded list.
  int64_t capacity = 0;  ///< An upper bound on that length, in whole vectors.
  Val items, bounds, addresses;
  SmallVector<Tier, 2> tiers;

private:
  /// The depth of the items from `bounds[index]`.
  int getDepth(int index) const { return code.getBits() - index * code.getRefinementBits(); }
  /// Padded so that the heads' weights start in different shared memory banks.
  int64_t getPackedStride() const { return llvm::alignTo(capacity, 128) + 16; }
  SmallVector<float> getUnits() const;
  void listAll(const Extent &extent);
  Vals loadBounds(const Tier &tier) const;
  bool hasOneRun(const Tier &tier) const { return tier.run >= capacity * tier.firstDepthCost; }
  /// Packs the weights from `bounds[first]` to `bounds[last]`.
  void addTier(const Tile &weights, int first, int last, Type weightType);

  Type wideType;
  int wideDepths = 0; ///< The number of depths that need 16-bit weights.
  bool isBalanced, readsAll = false;
  Val factors;
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_DEPTHLIST_H
