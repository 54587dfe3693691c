#include "Support/IntegerCentroids.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/Tiles.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDPACKRUNS
#include "readkv/Transforms/Passes.h.inc"

/// Sums the items that `readkv.dot pairs` accumulates in each 16-bit half. Each sum fills two
/// lanes.
static Val sumByHalves(Val terms) {
  Builder &b = terms.getBuilder();
  for (int64_t width = terms.getWidth() / 2; width >= 4; width /= 2) {
    Val low = b.shuffle(terms, terms, width, [](int64_t lane) { return lane; });
    terms = addWrapping(low,
                        b.shuffle(terms, terms, width, [&](int64_t lane) { return width + lane; }));
  }
  return addWrapping(terms, b.shuffle(terms, terms, 4, [](int64_t lane) { return lane ^ 1; }));
}

/// The largest power of two up to `1 / factor`.
static Val getRange(Val factor) {
  Builder &b = factor.getBuilder();
  Val roundedUp = addWrapping(factor.bitcast(b.getI32Type()), kOctave - 1) & 255 * kOctave;
  return (254 * kOctave - roundedUp).bitcast(b.getF32Type());
}

namespace {

class RunPacker {
public:
  RunPacker(Builder &b, PackRunOp op)
      : b(b), op(op), type(op.getPacked().getType().getElementType()),
        inPairs(addsInPairs(b.capabilities, type)), begin(b(op.getBegin())),
        run(Extent::getRange(b.i32(0), b(op.getEnd()) - begin)) {
    run.capacity = op.getRun();
    run = run.widen();
    int subgroups = b.schedule.getSubgroups();
    int64_t capacity = llvm::alignTo(run.capacity, run.width);
    gathered = b.createBuffer(subgroups * capacity, b.getF32Type());
    firstGathered = b(op.getScaleIndex()) % subgroups * capacity;
  }

  /// Gathers the weights, and returns their quantization scale.
  Val gatherWeights() {
    Type i32 = b.getI32Type();
    Val weightOffset = b(op.getWeightOffset());
    Vals reduced =
        run.foldChunks({run.splat(b.i32(0)), run.splat(b.f32(0))}, [&](Val chunk, Vals partial) {
          Val at = begin + chunk, factors = loadFactors(chunk);
          Val rawWeights = op.getConsecutive()
                               ? b.loadIf(factors > 0.0, op.getWeights(),
                                          weightOffset + b.load(op.getItems(), at), 0)
                               : b.gather(op.getWeights(), weightOffset,
                                          b.loadVector(op.getItems(), at, run.width));
          Val weights = run.selectLive(chunk, rawWeights * factors, 0.0);
          b.store(weights, gathered, firstGathered + chunk);
          return Vals{max(partial[0], abs(weights).bitcast(i32)),
                      addWeighted(partial[1], abs(weights), factors)};
        });
    Val largest = reduceMax(reduced[0]).bitcast(b.getF32Type());
    Val scale = largest * (type.isInteger(8) ? 1.0 / 127 : 1.0 / 32767);
    // The sum of the magnitudes, each with half a unit of rounding, times the largest centroid must
    // fit 32 bits.
    if (type.isInteger(16))
      return max(scale,
                 reduceSum(reduced[1]) * (1.0 / (65000.0 * 32768 / op.getRange() - op.getRun())));
    if (!inPairs)
      return scale;
    Val halves = sumByHalves(reduced[1]), maxHalfSum = max(halves[0], halves[2]);
    int items = op.getRun() / 2;
    // Equal weights must become integers, or their rounding errors would accumulate.
    if (!op.getVariesRange()) {
      int limit = (32767 / static_cast<int>(op.getRange()) - items / 2) / items * items;
      return max(scale, maxHalfSum * (1.0 / limit));
    }
    Val units = min(127.0, largest / maxHalfSum * (32767.0 - kMaxRoundingInPairs));
    return largest / units.to(i32).to(b.getF32Type());
  }

  void quantizeWeights(Val scale) {
    Type i32 = b.getI32Type();
    Val factor = select(scale > 1e-37, 1.0 / scale, 0.0);
    Vals sums =
        run.foldChunks({run.splat(b.i32(0)), run.splat(b.f32(0))}, [&](Val chunk, Vals partial) {
          Val weights = b.loadVector(gathered, firstGathered + chunk, run.width);
          if (isa<FloatType>(type)) {
            b.store((weights * factor).to(type), op.getPacked(), b(op.getPackedOffset()) + chunk);
            return partial;
          }
          Val rounded = fma(weights, factor, kRoundingBias);
          b.store(rounded.bitcast(i32).to(type), op.getPacked(), b(op.getPackedOffset()) + chunk);
          return Vals{addWrapping(partial[0], rounded.bitcast(i32)),
                      op.getVariesRange()
                          ? addWeighted(partial[1], rounded - kRoundingBias, loadFactors(chunk))
                          : partial[1]};
        });
    b.store(scale, op.getScales(), b(op.getScaleIndex()));

    Val count = ceilDiv(run.end, run.width) * run.width;
    if (inPairs) {
      Val halves = sumByHalves(sums[0]), biased = sumByHalves(sums[1]);
      Val low = computeCorrection(halves[0], count / 2, biased[0]);
      b.store((low & 0xffff) | computeCorrection(halves[2], count / 2, biased[2]) << 16,
              op.getSums(), b(op.getScaleIndex()));
    } else if (!isa<FloatType>(type)) {
      b.store(computeCorrection(reduceSum(sums[0]), count, reduceSum(sums[1])), op.getSums(),
              b(op.getScaleIndex()));
    }
  }

private:
  /// The rounding error of a 16-bit sum: half a unit times the range, for each item of the longest
  /// run.
  static constexpr int kMaxRoundingInPairs = 256 / 2 * 8 / 2;

  Val loadFactors(Val chunk) { return b.loadVector(op.getFactors(), begin + chunk, run.width); }

  /// Factors after the run are undefined, but their weights are 0.
  Val addWeighted(Val sum, Val weights, Val factors) {
    return op.getVariesRange() ? fma(weights, min(op.getRange(), abs(getRange(factors))), sum)
                               : sum + weights;
  }

  /// The zero-point correction for the products with integer centroids. `sum` is the sum of `count`
  /// weights that each include `kRoundingBias`. `biasedSum` is the sum of weight times bias, if the
  /// bias varies.
  Val computeCorrection(Val sum, Val count, Val biasedSum) {
    Val roundingBiases = b.make<arith::MulIOp>(count, b.i32(std::bit_cast<int>(kRoundingBias)));
    Val weights = b.make<arith::SubIOp>(sum, roundingBiases);
    return b.make<arith::ShRSIOp>(weights, b.i32(1)) -
           (op.getVariesRange() ? (biasedSum + kRoundingBias).bitcast(b.getI32Type()) -
                                      std::bit_cast<int>(kRoundingBias)
                                : weights * op.getBias());
  }

  Builder &b;
  PackRunOp op;
  Type type;
  bool inPairs;
  Val begin;
  Extent run;
  Val gathered, firstGathered;
};

} // namespace

static void expandPackRun(Builder &b, PackRunOp op) {
  RunPacker packer(b, op);
  packer.quantizeWeights(packer.gatherWeights());
  op.erase();
}

namespace {
struct ExpandPackRuns : impl::ExpandPackRunsBase<ExpandPackRuns> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandPackRun);
  }
};
} // namespace
} // namespace mlir::readkv
