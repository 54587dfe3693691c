// The sums of all heads and outputs do not fit the registers, so a run is multiplied in blocks.
#include "CPU/CPUBackend.h"
#include "CPU/GroupUnpacker.h"
#include "CPU/PrefetchQueue.h"
#include "Support/IntegerCentroids.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_MAPDOTSTOCPU
#include "readkv/Transforms/Passes.h.inc"

namespace {

class CPURunMultiplier {
public:
  CPURunMultiplier(Builder &b, MultiplyRunOp op)
      : b(b), op(op), stream(op.getStream()), layout(stream.getCodes()), bounds(b(op.getBounds())),
        unpacker(b, stream, op.isWide()),
        inPairs(addsInPairs(b.capabilities, op.getPacked().getType().getElementType())),
        isUniform(stream.getCodes().getCode().isUniform()) {
    if (!stream.getQueue().empty())
      queue.emplace(b, stream.getQueue());
  }

  void multiply() {
    bool isDirect = multipliesDirectly(b.target, op.getHeads(), isUniform);
    if (!isDirect)
      centroidBuffer = b.createBuffer(op.getRun() / unpacker.getItemCount() *
                                          unpacker.getVectorCount() * b.getLaneCount(),
                                      b.getI32Type());
    b.createFor(0, unpacker.slices.sliceCount, 1, [&](Val slice) {
      if (isDirect)
        return multiplyDirectly(slice);
      unpackToBuffer(slice);
      multiplyBuffered(slice);
    });
  }

private:
  /// A block of heads, and the offsets of its first head.
  struct HeadBlock {
    int count;
    Val scaleIndex, weights, totals;
  };
  HeadBlock getHeadBlock(Val first, int count, Val slice) {
    return {count, b.index(b(op.getScaleIndex()) + first),
            b.index(first * op.getPackedStride() + b(op.getPackedOffset()) + bounds.front()),
            b.index(b(op.getTotalsOffset()) + first * op.getTotalsStride() +
                    slice * unpacker.slices.quarters * b.getLaneCount())};
  }

  /// Each block unpacks its own vectors, which stay in registers.
  void multiplyDirectly(Val slice) {
    int sumCount = hasManyRegisters(b.target) ? 16 : 8;
    HeadBlock heads = getHeadBlock(b.i32(0), op.getHeads(), slice);
    int width =
        std::min<int>(llvm::bit_floor<unsigned>(sumCount / heads.count), unpacker.getVectorCount());
    SmallVector<int> order = unpacker.getVectorOrder();
    for (int first = 0; first < unpacker.getVectorCount(); first += width) {
      ArrayRef<int> vectors = ArrayRef(order).slice(first, width);
      Vals sums = createInitialSums(heads, width);
      for (int k : getDepthOrder())
        sums = b.createFor(
            bounds[k], bounds[k + 1], unpacker.getItemCount(), sums,
            [&](Val listIndex, const Vals &partial) {
              int depth = op.getDepths()[k];
              if (queue)
                queue->fetch(stream.getPagePool(), getDirectLineCount(depth, width));
              if (first == 0)
                unpacker.prefetchBeyond(listIndex, slice, depth);
              Vals centroids(width);
              unpacker.unpack(listIndex, slice, depth, vectors, [&](int vector, Val words) {
                centroids[llvm::find(vectors, vector) - vectors.begin()] = words;
              });
              return accumulate(partial, heads, listIndex - bounds.front(), centroids);
            });
      addToTotals(sums, heads, heads.totals, vectors);
    }
  }

  /// The number of lines to prefetch for each group of items, of which a block unpacks `width`
  /// vectors.
  int getDirectLineCount(int depth, int width) const {
    // Uniform values are queued by digit, so the queue must run ahead while shallow items are read.
    int digitCount = isUniform && !layout.isKeys() ? layout.digits : layout.countDigits(depth);
    int bytes = unpacker.getItemCount() * digitCount * unpacker.slices.quarters * b.getLaneCount();
    int scaleLineCount = layout.isKeys() && !isUniform;
    return llvm::divideCeil(bytes * width / unpacker.getVectorCount(), kLineBytes) + scaleLineCount;
  }

  /// The indices of the op's depths. The digits of shallow uniform items are fetched first.
  SmallVector<int> getDepthOrder() {
    auto order = llvm::to_vector(llvm::seq<int>(op.getDepths().size()));
    if (isUniform)
      std::ranges::reverse(order);
    return order;
  }

  void unpackToBuffer(Val slice) {
    for (int k : getDepthOrder())
      b.createFor(bounds[k], bounds[k + 1], unpacker.getItemCount(), [&](Val listIndex) {
        int depth = op.getDepths()[k];
        int cycles = unpacker.getVectorCount() * (depth <= 4 || hasLongLookup(b.target) ? 2
                                                  : depth <= 6                          ? 3
                                                                                        : 6);
        // Prefetches would dominate a shorter loop. Uniform keys fetch most lines during the
        // multiplication.
        if (queue && cycles >= 32)
          queue->advance(stream.getPagePool(), isUniform && layout.isKeys() ? cycles / 2 : cycles);
        unpacker.prefetchBeyond(listIndex, slice, depth);
        Val group = b.index((listIndex - bounds.front()) / unpacker.getItemCount());
        unpacker.unpack(listIndex, slice, depth, unpacker.getVectorOrder(),
                        [&](int vector, Val words) {
                          b.store(words, centroidBuffer,
                                  (group * unpacker.getVectorCount() + vector) * b.getLaneCount());
                        });
      });
  }

  void multiplyBuffered(Val slice) {
    int registers = hasManyRegisters(b.target) ? 24 : 8, headCount = op.getHeads();
    int blocks = llvm::divideCeil(headCount, hasManyRegisters(b.target) ? 6 : 4),
        height = llvm::divideCeil(headCount, blocks);
    auto multiplyHeads = [&](Val first, int count) {
      int width = std::min<int>(llvm::bit_floor<unsigned>(registers / count), 8);
      HeadBlock heads = getHeadBlock(first, count, slice);
      b.createFor(0, unpacker.getVectorCount(), width,
                  [&](Val vector) { multiplyBufferedBlock(heads, b.index(vector), width); });
    };
    b.createFor(0, headCount - headCount % height, height,
                [&](Val first) { multiplyHeads(first, height); });
    if (headCount % height)
      multiplyHeads(b.i32(headCount - headCount % height), headCount % height);
  }

  void multiplyBufferedBlock(const HeadBlock &heads, Val firstVector, int width) {
    auto vectors = llvm::to_vector(llvm::seq(width));
    Vals sums = b.createFor(
        0, bounds.back() - bounds.front(), unpacker.getItemCount(), createInitialSums(heads, width),
        [&](Val item, const Vals &partial) {
          if (queue)
            queue->advanceInLoop(stream.getPagePool(), item / unpacker.getItemCount(),
                                 /*cycles=*/heads.count * width / 2);
          Val start = b.index(item) *
                          (unpacker.getVectorCount() / unpacker.getItemCount() * b.getLaneCount()) +
                      firstVector * b.getLaneCount();
          return accumulate(partial, heads, item, llvm::map_to_vector(vectors, [&](int vector) {
                              return b.loadVector(centroidBuffer, start + vector * b.getLaneCount(),
                                                  b.getLaneCount());
                            }));
        });
    addToTotals(sums, heads, heads.totals + unpacker.slices.getVectorOffset(firstVector), vectors);
  }

  /// A block's sums are ordered by head.
  Vals createInitialSums(const HeadBlock &heads, int width) {
    Vals sums;
    for (int h = 0; h < heads.count; ++h)
      sums.append(width, b.splat(b.load(op.getSums(), heads.scaleIndex + h), b.getLaneCount()));
    return sums;
  }

  Vals accumulate(Vals sums, const HeadBlock &heads, Val item, ArrayRef<Val> centroids) {
    Val weightOffset = heads.weights + b.index(item);
    for (int h = 0; h < heads.count; ++h) {
      Val word = b.loadVector(op.getPacked(), weightOffset + h * op.getPackedStride(),
                              unpacker.getItemCount());
      Val weights = b.splat(word.bitcast(b.getI32Type())[0], b.getLaneCount());
      for (auto [v, words] : llvm::enumerate(centroids)) {
        Val &sum = sums[h * centroids.size() + v];
        sum = b.make<DotOp>(sum, words, weights, op.isWide(), inPairs);
      }
    }
    return sums;
  }

  void addToTotals(const Vals &sums, const HeadBlock &heads, Val origin, ArrayRef<int> vectors) {
    for (int h = 0; h < heads.count; ++h) {
      Val scale = b.load(op.getScales(), heads.scaleIndex + h);
      for (auto [v, vector] : llvm::enumerate(vectors)) {
        Val offset = origin + (h * op.getTotalsStride() + unpacker.slices.getVectorOffset(vector)),
            sum = sums[h * vectors.size() + v];
        if (inPairs)
          sum = b.make<DotOp>(b.materialize(0, sum.getType()), sum,
                              b.materialize(0x10001, sum.getType()),
                              /*wide=*/true, /*pairs=*/false);
        b.store(fma(sum.to(b.getF32Type()), scale,
                    b.loadVector(op.getTotals(), offset, b.getLaneCount())),
                op.getTotals(), offset);
      }
    }
  }

  Builder &b;
  MultiplyRunOp op;
  StreamOp stream;
  PageLayout layout;
  Vals bounds;
  GroupUnpacker unpacker;
  bool inPairs, isUniform;
  std::optional<PrefetchQueue> queue;
  Val centroidBuffer;
};

} // namespace

static void mapRun(Builder &b, MultiplyRunOp op) {
  CPURunMultiplier(b, op).multiply();
  op.erase();
}

static LogicalResult checkCPURun(MultiplyRunOp op) {
  if (op.getPacked().getType().getElementType().isF16())
    return op.emitOpError("needs i8 or i16 weights on a CPU");
  return success();
}

namespace {
struct MapDotsToCPU : impl::MapDotsToCPUBase<MapDotsToCPU> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())) ||
        failed(requireBackend(getOperation(), getCPUBackend())) ||
        failed(walkUntilFailure(getOperation(), checkCPURun)))
      return signalPassFailure();
    rewriteEach(getOperation(), mapRun);
    rewriteEach(getOperation(), inlineBody<StreamOp>);
  }
};
} // namespace
} // namespace mlir::readkv
