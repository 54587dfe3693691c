#include "Support/DepthList.h"

#include "Support/IntegerCentroids.h"

namespace mlir::readkv {

/// With 16-bit sums, a longer run would leave each weight too few bits. Keys get 40 because their
/// padded lists would slightly exceed a multiple of 32.
static constexpr int64_t kLloydKeyRunInPairs = 40, kLloydValueRunInPairs = 32;
/// For the same reason, an item of the uniform code whose range exceeds this counts as several
/// items of a run.
static constexpr int kMaxRangeInLongRuns = 8;

DepthList::DepthList(Builder &b, const DepthListSpec &spec, int64_t headBlocks, Type wideType)
    : heads(spec.heads), headBlocks(headBlocks), b(b), pages(spec.pages), codes(spec.codes),
      code(codes.getCode()), depthCount(code.getBits() / code.getRefinementBits()),
      wideType(wideType), isBalanced(spec.isBalanced) {}

void DepthList::buildFor(PrefixDotOp op) {
  OpBuilder::InsertionGuard guard(b);
  hoistIfSharedBySplits(b, op);
  Value depths = getPrefixRead(op).getDepths();
  Tile weights = Tile::get(b, op.getWeights());
  build(weights, depths ? Tile::get(b, depths).buffer : Val());
}

void DepthList::build(const Tile &weights, Val depths) {
  readsAll = !depths;
  // The weights of items at the stored depth are unbounded, so they need 16 bits too.
  int narrowDepths = code.getMaxNarrowDepth() / code.getRefinementBits();
  wideDepths = readsAll ? 1 : depthCount - std::min(depthCount - 1, narrowDepths);
  Extent extent = weights.getColumns();
  int step = b.schedule.getStepItems();
  maxLength = llvm::alignDown(extent.capacity + depthCount * (step - 1), step);
  capacity = llvm::alignTo(extent.capacity + depthCount * step, b.getWideVectorSize());

  items = b.createBuffer(capacity + 2 * b.getWideVectorSize(), b.getI32Type());
  factors = b.createBuffer(capacity + b.getWideVectorSize(), b.getF32Type());
  bounds = allocate(std::max(depthCount + 1, b.getLaneCount()), b.getI32Type());
  if (readsAll)
    listAll(extent);
  else
    b.create<ListByDepthOp>(depths, extent.begin, extent.end, items, factors, bounds,
                            extent.capacity, getUnits(), code.getRefinementBits());
  // Items are loaded in whole vectors, so the entries after the list must be valid.
  b.createSubgroupFor(1, [&](Val) {
    b.store(b.splat(extent.begin, b.getWideVectorSize()), items, b.load(bounds, depthCount));
  });
  prepareLoads(extent, depths);
  addTier(weights, 0, wideDepths, wideType);
  // The cell width of the uniform code depends on the depth, so unbalanced weights need a scale for
  // each depth.
  int tierDepths = code.isUniform() && !isBalanced ? 1 : depthCount - wideDepths;
  for (int first = wideDepths; first < depthCount && !readsAll; first += tierDepths)
    addTier(weights, first, first + tierDepths, b.getI8Type());
  if (code.isUniform()) // Shallow items need only the first digits, which are fetched first.
    std::ranges::reverse(tiers);
  finishLoads(extent);
}

int DepthList::getWorkerCount() const {
  return codes.isKeys() ? 1 : std::max<int>(1, b.schedule.getSubgroups() / headBlocks);
}

/// The unit of each depth's centroids, deepest first.
SmallVector<float> DepthList::getUnits() const {
  return llvm::map_to_vector(llvm::seq(depthCount), [&](int k) -> float {
    bool wide = k < wideDepths;
    return wide && isa<FloatType>(wideType)
               ? 1
               : IntegerCentroids(b.capabilities, code, getDepth(k), wide).unit;
  });
}

void DepthList::listAll(const Extent &extent) {
  int step = b.schedule.getStepItems();
  Extent listed =
      Extent::getRange(b.i32(0), ceilDiv(extent.end - extent.begin, step) * step).widen();
  listed.distributeChunks([&](Val chunk) {
    Val item = listed.getIndices(extent.begin + chunk);
    b.store(min(item, extent.end - 1), items, chunk);
    b.store(select(item < extent.end, b.f32(getUnits()[0]), 0.0), factors, chunk);
  });
  b.createSubgroupFor(depthCount + 1,
                      [&](Val k) { b.store(select(k > 0, listed.end, 0), bounds, k); });
}

/// A channel has the same offset in every page, and a token lies in one page.
std::function<Val(Val)> DepthList::buildAddressing(const Extent &extent) {
  if (codes.isKeys())
    return [this](Val channel) { return channel * pages.layout.getItemStride(); };
  int pageTokens = pages.layout.pageTokens;
  Val starts = b.createBuffer(pages.countPagesInTile(), b.getI64Type());
  b.createSubgroupFor(pages.countPagesInTile(), [&](Val page) {
    Val pageOffset =
        (page * (pageTokens * pages.layout.getItemStride()) - pages.layout.getPlanesOffset())
            .to(b.getI64Type());
    b.store(pages.locate(extent.getPosition(page * pageTokens)).headOffset - pageOffset, starts,
            page);
  });
  return [=, this](Val token) {
    return b.load(starts, token / pageTokens) +
           token.to(b.getI64Type()) * pages.layout.getItemStride();
  };
}

Val DepthList::Tier::countRuns(ArrayRef<Val> ends) const {
  return ceilDiv(ends.back() - ends[0] + (ends[1] - ends[0]) * (firstDepthCost - 1), run);
}

Val DepthList::Tier::getRunBegin(ArrayRef<Val> ends, Val index) const {
  Val cost = index * run;
  if (firstDepthCost == 1)
    return ends[0] + cost;
  return ends[0] + max(cost / firstDepthCost, cost - (ends[1] - ends[0]) * (firstDepthCost - 1));
}

Vals DepthList::loadBounds(const Tier &tier) const {
  return llvm::map_to_vector<3>(llvm::seq(tier.depths.size() + 1),
                                [&](int k) { return b.load(bounds, tier.firstBound + k); });
}

void DepthList::addTier(const Tile &weights, int first, int last, Type weightType) {
  Tier &tier = tiers.emplace_back();
  for (int k = first; k < last; ++k)
    tier.depths.push_back(getDepth(k));
  tier.firstBound = first;
  tier.run = codes.isKeys() ? b.schedule.getKeyRun() : b.schedule.getValueRun();
  bool isWide = !weightType.isInteger(8);
  IntegerCentroids centroids(b.capabilities, code, getDepth(first), isWide);
  if (addsInPairs(b.capabilities, weightType) && !code.isUniform())
    tier.run = std::min(tier.run, codes.isKeys() ? kLloydKeyRunInPairs : kLloydValueRunInPairs);
  if (addsInPairs(b.capabilities, weightType) && code.isUniform()) {
    tier.firstDepthCost = std::max(centroids.range / kMaxRangeInLongRuns, 1);
    tier.run = llvm::alignTo(tier.run, tier.firstDepthCost * b.schedule.getStepItems());
  }
  if (code.isUniform() && isWide) // Its centroids take twice the bytes.
    tier.run = llvm::alignTo(tier.run / 2, b.getLaneCount());
  tier.run = std::min(tier.run, capacity * tier.firstDepthCost);
  int64_t scaleCount = llvm::divideCeil(capacity * tier.firstDepthCost, tier.run) * heads;
  tier.packed = allocate(heads * getPackedStride(), weightType);
  tier.scales = allocate(scaleCount, b.getF32Type());
  tier.sums = allocate(scaleCount, b.getI32Type());
  Vals ends = loadBounds(tier);
  b.createSubgroupFor(
      hasOneRun(tier) ? b.i32(heads) : tier.countRuns(ends) * heads, [&](Val scaleIndex) {
        Val head = scaleIndex % heads, index = hasOneRun(tier) ? b.i32(0) : scaleIndex / heads;
        Val runBegin = tier.getRunBegin(ends, index),
            runEnd = min(tier.getRunBegin(ends, index + 1), ends.back());
        b.create<PackRunOp>(weights.buffer, weights.getOffset(head, 0), items, factors, runBegin,
                            runEnd, tier.packed, head * getPackedStride() + (runBegin - ends[0]),
                            tier.scales, tier.sums, scaleIndex, std::min(tier.run, capacity),
                            centroids.range, centroids.bias, readsAll,
                            /*variesRange=*/code.isUniform() && !isWide);
        prefetchWhilePacking(tier.run);
      });
}

void DepthList::multiplyRuns(Val headBlock, Val worker, Val base, const Totals &totals) const {
  Val head = headBlock * b.schedule.getHeadBlock();
  auto stream = b.create<StreamOp>(pages.getPagePool(b.getI8Type()), base, addresses, bounds,
                                   worker, getQueueBuffers(), codes, getWorkerCount());
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&stream.getRegion());
  for (const Tier &tier : tiers) {
    Vals ends = loadBounds(tier);
    auto createMultiplyRun = [&](Val index, ArrayRef<Val> runBounds) {
      b.create<MultiplyRunOp>(tier.packed, 0 - ends.front(), tier.scales, tier.sums, index * heads,
                              totals.buffer, totals.offset, head,
                              llvm::to_vector_of<Value>(runBounds), tier.depths, heads,
                              std::min(tier.run, capacity), getPackedStride(), totals.stride);
    };
    if (hasOneRun(tier)) {
      b.createIf(ends.front() < ends.back(), [&] { createMultiplyRun(b.i32(0), ends); });
      continue;
    }
    Val runCount = tier.countRuns(ends);
    b.createFor(0, runCount, 1, [&](Val step) {
      // Shallow items need only the first digits of the uniform code, which are fetched first.
      Val index = code.isUniform() ? runCount - 1 - step : step;
      Val begin = tier.getRunBegin(ends, index), end = tier.getRunBegin(ends, index + 1);
      createMultiplyRun(
          index, llvm::map_to_vector(ends, [&](Val bound) { return clamp(bound, begin, end); }));
    });
  }
}

void DepthList::forEachKeyPage(function_ref<void(Val, Val, Val)> body) {
  int pageTokens = pages.layout.pageTokens;
  b.createSubgroupFor(pages.countPagesInTile() * headBlocks, [&](Val job) {
    Val page = job / headBlocks;
    pages.ifPageIsLive(page, [&](const Extent &tokens) {
      Val base = pages.locate(tokens.getPosition(page * pageTokens)).headOffset;
      prefetchNextKeyPage(tokens, page);
      Val headBlock = job % headBlocks;
      body(headBlock, base, page * pageTokens);
    });
  });
}

} // namespace mlir::readkv
