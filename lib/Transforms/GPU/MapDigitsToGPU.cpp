// A byte holds one digit of four outputs, and masking it leaves one output's digit, times a power
// of 4. Those bytes are the left operand of an int8 MMA. In the right operand, columns 2 h and 2 h
// + 1 hold the high and low bytes of head h's 16-bit weights.
#include "GPU/DigitPipeline.h"
#include "GPU/GPUBackend.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_MAPDIGITSTOGPU
#include "readkv/Transforms/Passes.h.inc"

static constexpr int kFieldCount = 4, kMMASumCount = 4;

/// The right operand for the step of entries from `firstEntry`, and for each of `quadCount` quads
/// of heads. The two lanes that hold a head's columns compute half of its weights each.
template <typename Op>
static SmallVector<Vals> computeWeightOperands(Builder &b, Op op, Val firstEntry, Val firstHead,
                                               int quadCount) {
  DigitEntries format{PageLayout(op.getCodes())};
  Val column = getLaneId(b) / 4, isLow = column % 2 > 0;
  Val entries =
      b.loadVector(op.getEntries(), firstEntry + (getLaneId(b) % 4 * 8 + column % 2 * 4), 4, 16);
  SmallVector<Vals> operands;
  for (int quad = 0; quad < quadCount; ++quad) {
    Val weightOffset =
        min(firstHead + 4 * quad + column / 2, op.getHeads() - 1) * op.getWeightStride();
    // Bytes 1 and 2 get the rounded weight plus 128, which makes its low byte signed too.
    auto products = llvm::map_to_vector(llvm::seq(4), [&](int index) {
      Val weight =
          b.load(op.getWeights(), b.index(weightOffset) + b.index(format.getItem(entries[index])))
              .to(b.getI32Type());
      return weight * DigitEntries::getMultiplier(entries[index]) + 0x8080;
    });
    constexpr int kHighThenLow = 0x5162, kHighBytes = 0x5410, kLowBytes = 0x7632;
    Val first = permuteBytes(b, products[0], products[1], kHighThenLow);
    Val second = permuteBytes(b, products[2], products[3], kHighThenLow);
    Val kept = permuteBytes(b, first, second, select(isLow, b.i32(kLowBytes), kHighBytes));
    Val sent = permuteBytes(b, first, second, select(isLow, b.i32(kHighBytes), kLowBytes));
    Val received = shuffle(b, NVVM::ShflKind::bfly, sent, 4),
        signs = select(isLow, b.i32(0x80808080U), 0);
    operands.push_back(
        {select(isLow, received, kept) ^ signs, select(isLow, kept, received) ^ signs});
  }
  return operands;
}

static Val getPackedIndex(Val step, Val quad, int heads) {
  return ((step * getQuadCount(heads) + quad) * kWarpSize + getLaneId(step.getBuilder())) * 2;
}

static void mapPackDigitWeights(Builder &b, PackDigitWeightsOp op) {
  Val step = b(op.getStep());
  int heads = op.getHeads();
  b.createFor(0, getQuadCount(heads), 1, [&](Val quad) {
    Vals operand = computeWeightOperands(b, op, step * DigitEntries::kStepEntries, 4 * quad, 1)[0];
    Val words = b.make<vector::FromElementsOp>(VectorType::get(2, b.getI32Type()),
                                               ValueRange{operand[0], operand[1]});
    b.store(words, op.getPacked(), getPackedIndex(step, quad, heads), 8);
  });
  op.erase();
}

static SmallVector<Vals> getWeightOperands(Builder &b, MultiplyDigitsOp op, Val step,
                                           int quadCount) {
  Val head = b(op.getHead());
  if (op.getWeights().getType().getElementType().isInteger(16))
    return computeWeightOperands(b, op, b(op.getFirstEntry()) + step * DigitEntries::kStepEntries,
                                 head, quadCount);
  int heads = op.getHeads();
  return llvm::map_to_vector(llvm::seq(quadCount), [&](int quad) {
    Val index = getPackedIndex(b(op.getFirstEntry()) / DigitEntries::kStepEntries + step,
                               min(head / 4 + quad, getQuadCount(heads) - 1), heads);
    Val words = b.loadVector(op.getWeights(), index, 2, 8);
    return Vals{words[0], words[1]};
  });
}

/// A quad's sums are the results of one MMA for each field of each half, and then of one with all
/// ones.
static void accumulateStep(ArrayRef<Vals> halves, ArrayRef<Val> weights,
                           MutableArrayRef<Val> sums) {
  auto accumulate = [&](ArrayRef<Val> left) {
    multiplyMatrices(llvm::to_vector_of<Value>(left), {weights[0], weights[1]},
                     sums.take_front(kMMASumCount), NVVM::MMATypes::u8);
    sums = sums.drop_front(kMMASumCount);
  };
  for (const Vals &bytes : halves) {
    for (int field = 0; field < kFieldCount - 1; ++field)
      accumulate(
          llvm::map_to_vector(bytes, [&](Val word) { return word & 0x03030303 << 2 * field; }));
    accumulate(bytes); // The last field is the whole byte minus the other fields.
  }
  accumulate(Vals(4, weights[0].getBuilder().i32(0x01010101)));
}

static Val subtractWrapping(Val left, Val right) {
  return left.getBuilder().make<arith::SubIOp>(left, right);
}

/// For one of the lane's two bytes, each field's sum of `weight * (digit - 1.5) * 4^field`.
static Vals centerSums(ArrayRef<Val> halfSums, int byte, ArrayRef<Val> weightSums) {
  auto joinColumns = [](ArrayRef<Val> columns) { return addWrapping(columns[0] << 8, columns[1]); };
  Builder &b = weightSums[0].getBuilder();
  Val tripleWeight = joinColumns(weightSums) * 3;
  auto fields = llvm::map_to_vector<3>(llvm::seq(kFieldCount), [&](int field) {
    return joinColumns(halfSums.drop_front(field * kMMASumCount + 2 * byte));
  });
  fields[3] =
      subtractWrapping(fields[3], addWrapping(addWrapping(fields[0], fields[1]), fields[2]));
  for (auto [field, sum] : llvm::enumerate(fields))
    sum = subtractWrapping(sum, field ? tripleWeight << (2 * field - 1)
                                      : b.make<arith::ShRSIOp>(tripleWeight, b.i32(1)));
  return fields;
}

static void storeSums(Builder &b, MultiplyDigitsOp op, Val head, ArrayRef<Val> sums,
                      int halfCount) {
  int digitBytes = PageLayout(op.getCodes()).getDigitBytes();
  bool storesFloats = op.getTotals().getType().getElementType().isF32();
  Val scale = storesFloats ? b.load(op.getScales(), head) : Val();
  for (int half = 0; half < halfCount; ++half) {
    Val firstByte = b(op.getSlice()) * DigitEntries::kSliceBytes + getLaneId(b) / 4 * 2 + 16 * half;
    Val first = b(op.getTotalsOffset()) + head * op.getTotalsStride() + firstByte;
    b.createIf(
        digitBytes % (16 * halfCount) ? firstByte < digitBytes : b.materialize(1, b.getI1Type()),
        [&] {
          ArrayRef<Val> halfSums = sums.drop_front(half * kFieldCount * kMMASumCount);
          std::array bytes{centerSums(halfSums, 0, sums.take_back(kMMASumCount)),
                           centerSums(halfSums, 1, sums.take_back(kMMASumCount))};
          for (int field = 0; field < kFieldCount; ++field) {
            Val index = first + field * digitBytes;
            SmallVector<Value> floats;
            for (auto [byte, fields] : llvm::enumerate(bytes))
              if (storesFloats)
                floats.push_back(fields[field].to(b.getF32Type()) *
                                 (scale * (1.0 / (1 << 2 * field))));
              else
                b.create<memref::AtomicRMWOp>(
                    arith::AtomicRMWKind::addi,
                    b.make<arith::ShRSIOp>(fields[field], b.i32(2 * field)), op.getTotals(),
                    Value(b.index(index + byte)));
            if (!storesFloats)
              continue;
            Val pair = b.make<vector::FromElementsOp>(VectorType::get(2, b.getF32Type()), floats);
            b.store(op.getAccumulates() ? pair + b.loadVector(op.getTotals(), index, 2, 8) : pair,
                    op.getTotals(), index, 8);
          }
        });
  }
}

static void mapMultiplyDigits(Builder &b, MultiplyDigitsOp op) {
  DigitPipeline pipeline(b, op);
  int quadCount = getQuadCount(std::min<int>(op.getHeads(), b.schedule.getHeadBlock()));
  int quadSums = (pipeline.halfCount * kFieldCount + 1) * kMMASumCount;
  Val stepCount = max(b(op.getStepCount()), 1);
  // Each iteration loads the operands of the next one, which takes their latency off its own path.
  auto appendOperands = [&](Vals state, Val step) {
    for (const Vals &weights : getWeightOperands(b, op, min(step, stepCount - 1), quadCount))
      state.append(weights);
    state.append(pipeline.findSourcesFor(step));
    return state;
  };
  pipeline.start();
  int sumCount = quadCount * quadSums;
  Vals sums = b.createFor(
      0, stepCount, 1, appendOperands(Vals(sumCount, b.i32(0)), b.i32(0)),
      [&](Val step, Vals state) {
        ArrayRef<Val> operands = ArrayRef(state).drop_front(sumCount);
        SmallVector<Vals> halves = pipeline.takeStep(step, operands.drop_front(2 * quadCount));
        Vals next = appendOperands(Vals(ArrayRef(state).take_front(sumCount)), step + 1);
        for (int quad = 0; quad < quadCount; ++quad)
          accumulateStep(halves, operands.slice(2 * quad, 2),
                         MutableArrayRef(next).slice(quad * quadSums, quadSums));
        return next;
      });
  for (int quad = 0; quad < quadCount; ++quad) {
    Val head = b(op.getHead()) + 4 * quad + getLaneId(b) % 4;
    b.createIf(head < op.getHeads(), [&] {
      storeSums(b, op, head, ArrayRef(sums).slice(quad * quadSums, quadSums), pipeline.halfCount);
    });
  }
  op.erase();
}

namespace {
struct MapDigitsToGPU : impl::MapDigitsToGPUBase<MapDigitsToGPU> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())) ||
        failed(requireBackend(getOperation(), getGPUBackend())))
      return signalPassFailure();
    rewriteEach(getOperation(), wrapInPerLane<PackDigitWeightsOp>);
    rewriteEach(getOperation(), wrapInPerLane<MultiplyDigitsOp>);
    rewriteEach(getOperation(), mapPackDigitWeights);
    rewriteEach(getOperation(), mapMultiplyDigits);
  }
};
} // namespace
} // namespace mlir::readkv
