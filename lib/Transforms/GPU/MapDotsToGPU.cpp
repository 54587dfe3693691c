// A warp processes 16 items and one sector of each of their digits per step. The lane at (row,
// column) reads four bytes of four items from the ring buffer, and dequantizes them into its part
// of a row of the MMA's A operand.
//
// A register holds two outputs, which the MMA would add. So the B operand has two columns for each
// head, with the weights in alternate rows: each column selects one of the outputs. That uses idle
// tensor-core time to save a step of the transpose.
#include "GPU/GPUBackend.h"
#include "GPU/RingBuffer.h"
#include "GPU/Warp.h"
#include "Support/IntegerCentroids.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "Support/Tiles.h"

#include "readkv/Dialect/PageLayout.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_MAPDOTSTOGPU
#include "readkv/Transforms/Passes.h.inc"

namespace {

class WarpRunMultiplier {
public:
  WarpRunMultiplier(Builder &b, MultiplyRunOp op)
      : b(b), op(op), code(op.getStream().getCodes().getCode()), layout(op.getStream().getCodes()),
        nibbleWords(4 / layout.digitBits),
        quadCount(llvm::divideCeil(std::min<int>(op.getHeads(), b.schedule.getHeadBlock()), 4)),
        laneRow(getLaneId(b) / 4), laneColumn(getLaneId(b) % 4) {}

  void multiply(const RingBuffer &ring, Val slice) {
    if (op.isWide())
      copyHalfTablesToScratch();
    Vals bounds = b(op.getBounds()), state = createInitialSums();
    RingBuffer::Cursor first = ring.seek(bounds.front());
    state.append({first.position, first.bufferOffset});
    auto getCursor = [](ArrayRef<Val> values) {
      return RingBuffer::Cursor{values.end()[-2], values.back()};
    };
    for (auto [k, depth] : llvm::enumerate(op.getDepths()))
      state = b.createWhile(
          state, [&](const Vals &values) { return getCursor(values).position < bounds[k + 1]; },
          [&](Vals values) {
            RingBuffer::Cursor step = getCursor(values), next = ring.advance(step);
            values.pop_back_n(2);
            multiplyStep(ring.takeStep(step, layout.countDigits(depth)), step.position, depth,
                         values);
            values.append({next.position, next.bufferOffset});
            return values;
          });
    addToTotals(state, slice);
  }

private:
  int getLoadedBits(int depth) const { return layout.countDigits(depth) * layout.digitBits; }

  int getRegisterCount() const { return 4 * nibbleWords; }

  /// The index among a quad's sums of the output in `field` of byte `part` of `half`. A narrow
  /// register holds two fields of a byte, and a wide one the same field of two bytes.
  int getSumIndex(int field, int half, int part) {
    return op.isWide() ? 2 * (2 * field + half) + part
                       : 2 * (4 * (field % nibbleWords) + 2 * half + part) + field / nibbleWords;
  }

  /// The head whose sums this lane holds.
  Val getSumHead(int quad) { return b(op.getHead()) + 4 * quad + laneColumn; }
  Val getScaleIndex(int quad) {
    return b(op.getScaleIndex()) + min(getSumHead(quad), op.getHeads() - 1);
  }

  /// Two sums for each register and quad of heads.
  Vals createInitialSums() {
    Vals sums;
    for (int quad = 0; quad < quadCount; ++quad) {
      Val initial = b.f32(0);
      if (!op.isWide())
        initial = select(isEqual(b(op.getStream().getWorker()), 0),
                         b.load(op.getSums(), getScaleIndex(quad)), 0);
      sums.append(2 * getRegisterCount(), initial);
    }
    return sums;
  }

  /// A table of over 64 entries has bank conflicts. Omitting the sign halves the table, which is
  /// worth the extra instructions if every item has such a depth.
  bool isSignIndexed(int depth) { return depth <= 6 || op.getDepths().size() > 1; }

  /// Copies float16 centroids to shared memory, before the jobs that look them up.
  void copyHalfTablesToScratch() {
    SmallVector<int16_t> entries;
    for (int depth : op.getDepths()) {
      tableStarts[depth] = static_cast<int>(entries.size());
      for (int index = 0; index < 1 << (depth - !isSignIndexed(depth)); ++index) {
        double centroid = code.getTables().getCentroid(depth, index);
        APFloat half = b.getF16FloatAttr(static_cast<float>(centroid)).getValue();
        entries.push_back(static_cast<int16_t>(half.bitcastToAPInt().getZExtValue()));
      }
    }
    entries.resize(llvm::alignTo(entries.size(), kWarpSize));
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(op->getParentOfType<SubgroupForOp>());
    Val source = b.getOrCreateTable<int16_t>("halves_" + Twine(op.getDepths().front()) + "_" +
                                                 Twine(op.getDepths().back()),
                                             b.getI16Type(), entries);
    Extent all = Extent::get(b, std::ssize(entries)).widen();
    // Lookups use shared memory addresses.
    halfTables = b.createBuffer(all.capacity, b.getI16Type(), MemorySpace::Scratch);
    all.distributeChunks(
        [&](Val chunk) { b.store(b.loadVector(source, chunk, all.width), halfTables, chunk); });
  }

  Vals createCodeFields(ArrayRef<Val> digits, int fieldBits, int first, int last) {
    SmallVector<Type> types(fieldBits / layout.digitBits, b.getI32Type());
    return b(b.create<CodeFieldsOp>(types, llvm::to_vector_of<Value>(digits), layout.digitBits,
                                    first, last, /*swizzled=*/false)
                 .getResults());
  }

  /// Whether a prefix's last bit, if it is the only one in its digit, moves to the top of the
  /// selector. That takes fewer shifts than moving all other bits.
  bool rotatesSelector(int depth) const {
    return depth > layout.digitBits && getLoadedBits(depth) > depth;
  }

  /// Words of nibbles with the bits from `first` to `depth`, or with whole digits if those have
  /// under 4 bits.
  Vals computeSelectors(Vals digits, int first, int depth) {
    if (!rotatesSelector(depth))
      return createCodeFields(digits, 4, first,
                              getLoadedBits(depth) < 4 ? getLoadedBits(depth) : depth);
    Val last = digits.pop_back_val();
    if (first == 0) {
      digits.insert(digits.begin(), last >> (layout.digitBits - 1));
      return createCodeFields(digits, 4, layout.digitBits - 1, getLoadedBits(depth));
    }
    uint32_t signs = 0xffffffffU / ((1 << layout.digitBits) - 1) << (layout.digitBits - 1);
    digits[0] = b.make<SelectBitsOp>(last, digits[0], signs);
    return createCodeFields(digits, 4, 0, 4);
  }

  /// Looks up the four low nibbles of `selector` in eight entries of a table, from `first`.
  Val lookUpEight(Val selector, int depth, int first) {
    IntegerCentroids centroids(b.capabilities, code, depth, /*wide=*/false);
    int bits = getLoadedBits(depth) < 4 ? getLoadedBits(depth) : depth - (depth > 3);
    std::array<uint32_t, 2> table{};
    for (int entry = 0; entry < 8 && first + entry < 1 << bits; ++entry) {
      int index = first + entry;
      int prefix = rotatesSelector(depth) ? index % (1 << (bits - 1)) * 2 + (index >> (bits - 1))
                                          : index >> std::max(bits - depth, 0);
      table[entry / 4] |= (centroids.getInteger(prefix) & 255U) << 8 * (entry % 4);
    }
    // threadIdx.y is always 0. Without this opaque zero, ptxas reloads the constant for each use.
    return permuteBytes(b, b.make<NVVM::ThreadIdYOp>(b.getI32Type()) ^ table[0], table[1],
                        selector);
  }

  /// Registers of bytes: two outputs of one item, then the same two of the other.
  Vals dequantizeNarrow(ArrayRef<Vals> halves, int depth) {
    Vals result(getRegisterCount());
    // Up to depth 3 the entire prefix selects a byte. Beyond that the magnitude does, and the sign
    // is applied afterwards.
    bool splitsSign = depth > 3;
    for (int half : {0, 1}) {
      Vals digits;
      for (Val word : halves[half])
        digits.push_back(permuteBytes(b, word, 0, 0x3120));
      for (auto [j, nibbles] : llvm::enumerate(computeSelectors(digits, splitsSign, depth)))
        for (int part : {0, 1}) {
          Val selector = nibbles >> 16 * part, bytes = lookUpEight(selector, depth, 0);
          if (depth == 5) // Magnitudes are below 128, so a selector's top bit gives 0.
            bytes = bytes | lookUpEight((nibbles ^ 0x88888888U) >> 16 * part, depth, 8);
          if (splitsSign) {
            int signBit = static_cast<int>(j + 1) * layout.digitBits - 1;
            Val even = digits[0] << (7 - signBit), odd = digits[0] << (3 - signBit);
            bytes = bytes ^ permuteBytes(b, even, odd, part ? 0xfbea : 0xd9c8);
          }
          result[4 * j + 2 * half + part] = bytes;
        }
    }
    return result;
  }

  /// For each item of a pair, registers of two float16 outputs.
  std::array<Vals, 2> dequantizeWide(ArrayRef<Vals> halves, int depth) {
    Val table = castToAddressSpace(NVVM::NVVMMemorySpace::Shared,
                                   b.getPointer(halfTables, tableStarts[depth]));
    Val start = b.make<LLVM::PtrToIntOp>(b.getI32Type(), table);
    auto lookUp = [&](Val fourCodes, int byte) {
      // One dp4a selects the byte, doubles it and adds the table's address.
      auto kind = NVVM::DotAccumulateType::UNSIGNED;
      Val address = b.make<NVVM::DotAccumulate4WayOp>(
          b.getI32Type(), fourCodes.bitcast(b.getI8Type()), kind,
          b.i32(2 << 8 * byte).bitcast(b.getI8Type()), kind, start);
      return b.make<LLVM::LoadOp>(b.getI16Type(),
                                  b.make<LLVM::IntToPtrOp>(table.getType(), address));
    };
    std::array<Vals, 2> result{Vals(getRegisterCount()), Vals(getRegisterCount())};
    for (int half : {0, 1})
      for (auto [field, codes] : llvm::enumerate(createCodeFields(halves[half], 8, 0, depth)))
        for (int item : {0, 1}) {
          Val indices =
              isSignIndexed(depth) ? codes : codes & 0x01010101 * ((1 << (depth - 1)) - 1);
          Val low = lookUp(indices, 2 * item), high = lookUp(indices, 2 * item + 1);
          Val both = b.make<vector::FromElementsOp>(VectorType::get(2, b.getI16Type()),
                                                    ValueRange{low, high});
          if (!isSignIndexed(depth)) {
            Val signs = permuteBytes(b, codes << (8 - depth), 0, item ? 0x3322 : 0x1100);
            both = b.make<SelectBitsOp>(signs, both.bitcast(b.getI32Type())[0], 0x80008000);
          }
          result[item][2 * field + half] = both.bitcast(b.getF16Type());
        }
    return result;
  }

  /// The B operand of each item, or if narrow, of each pair of items.
  Vals loadWeightOperands(Val offset, int quad) {
    Val head = min(b(op.getHead()) + 4 * quad + laneRow / 2, op.getHeads() - 1),
        isOdd = laneRow % 2 > 0;
    Val packed =
        b.loadVector(op.getPacked(), head * op.getPackedStride() + b(op.getPackedOffset()) + offset,
                     RingBuffer::kLaneItems, op.isWide() ? 8 : 4)
            .bitcast(b.getI32Type());
    auto spreadBytes = [&](Val source, int even, int odd) {
      return permuteBytes(b, source, 0, select(isOdd, b.i32(odd), even));
    };
    if (!op.isWide())
      return {spreadBytes(packed[0], 0x4140, 0x1404), spreadBytes(packed[0], 0x4342, 0x3424)};
    Vals operands;
    for (int pair : {0, 1})
      for (Val bits :
           {spreadBytes(packed[pair], 0x4410, 0x1044), spreadBytes(packed[pair], 0x4432, 0x3244)})
        operands.push_back(bits.bitcast(b.getF16Type()));
    return operands;
  }

  void multiplyStep(const RingBuffer::Step &pairs, Val position, int depth,
                    MutableArrayRef<Val> sums) {
    SmallVector<Vals> weights;
    for (int quad = 0; quad < quadCount; ++quad)
      weights.push_back(loadWeightOperands(position + laneColumn * RingBuffer::kLaneItems, quad));
    // An MMA takes the items of two operands along k, and two registers as rows.
    for (size_t k = 0; k < weights[0].size(); k += 2) {
      auto [one, other] = op.isWide() ? dequantizeWide(pairs[k / 2], depth)
                                      : std::array{dequantizeNarrow(pairs[0], depth),
                                                   dequantizeNarrow(pairs[1], depth)};
      for (int quad = 0; quad < quadCount; ++quad)
        for (int r = 0; r < getRegisterCount(); r += 2)
          multiplyMatrices({one[r], one[r + 1], other[r], other[r + 1]},
                           {weights[quad][k], weights[quad][k + 1]},
                           sums.slice(2 * (quad * getRegisterCount() + r), 4),
                           op.isWide() ? NVVM::MMATypes::f16 : NVVM::MMATypes::s8);
    }
  }

  void addToTotals(ArrayRef<Val> sums, Val slice) {
    for (int quad = 0; quad < quadCount; ++quad)
      b.createIf(getSumHead(quad) < op.getHeads(), [&] {
        Val scale = b.load(op.getScales(), getScaleIndex(quad));
        Val first = b.index(b(op.getTotalsOffset()) + getSumHead(quad) * op.getTotalsStride() +
                            4 * layout.getSliceWords() * slice + 2 * laneRow);
        for (int field = 0; field < layout.getFieldsPerByte(); ++field)
          for (int half : {0, 1}) {
            Val offset = first + (field * layout.getUnpackedBytes() + 16 * half);
            Val old = b.loadVector(op.getTotals(), offset, 2, 8);
            SmallVector<Value> updated;
            for (int part : {0, 1}) {
              Val sum = sums[2 * quad * getRegisterCount() + getSumIndex(field, half, part)];
              updated.push_back(fma(sum.to(b.getF32Type()), scale, old[part]));
            }
            b.store(b.make<vector::FromElementsOp>(old.getType(), updated), op.getTotals(), offset,
                    8);
          }
      });
  }

  Builder &b;
  MultiplyRunOp op;
  CodeAttr code;
  PageLayout layout;
  int nibbleWords, quadCount;
  Val laneRow, laneColumn, halfTables;
  std::array<int, CodeTables::kMaxBits + 1> tableStarts{};
};

} // namespace

static void mapStream(Builder &b, StreamOp op) {
  b.createFor(0, PageLayout(op.getCodes()).getSliceCount(), 1, [&](Val slice) {
    RingBuffer ring(b, op, slice);
    op.walk([&](MultiplyRunOp run) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(run);
      WarpRunMultiplier(b, run).multiply(ring, slice);
      run.erase();
    });
    inlineBlock(b, *op.getBody());
  });
  op.erase();
}

static LogicalResult checkWarpRun(MultiplyRunOp op) {
  if (op.getStream().getCodes().getCode().isUniform() ||
      op.getPacked().getType().getElementType().isInteger(16))
    return op.emitOpError("needs the Lloyd tree and i8 or f16 weights on a GPU");
  if (!op->getParentOfType<SubgroupForOp>())
    return op.emitOpError("must be inside readkv.subgroup_for");
  return success();
}

namespace {
struct MapDotsToGPU : impl::MapDotsToGPUBase<MapDotsToGPU> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())) ||
        failed(requireBackend(getOperation(), getGPUBackend())) ||
        failed(walkUntilFailure(getOperation(), checkWarpRun)))
      return signalPassFailure();
    rewriteEach(getOperation(), wrapInPerLane<StreamOp>);
    rewriteEach(getOperation(), mapStream);
  }
};
} // namespace
} // namespace mlir::readkv
