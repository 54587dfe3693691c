// Every primitive has a portable lowering. The x86 and NEON fast paths give the same results.
#include "CPU/CPUBackend.h"
#include "CPU/Features.h"
#include "Support/Builder.h"
#include "Support/Legality.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

#include "mlir/IR/Matchers.h"
#include "llvm/Support/xxhash.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_LOWERCPUPRIMITIVES
#include "readkv/Transforms/Passes.h.inc"

static bool usesAVX512(Val vector) {
  return hasFullAVX512(vector.getBuilder().target) &&
         vector.getWidth() * vector.getElementType().getIntOrFloatBitWidth() == 512;
}

static bool usesAVX2(Val vector) {
  return vector.getBuilder().target.hasFeature("avx2") &&
         vector.getWidth() * vector.getElementType().getIntOrFloatBitWidth() == 256;
}

static void lowerSubgroupFor(Builder &b, SubgroupForOp op) {
  b.createFor(0, b(op.getCount()), 1, [&](Val job) { inlineJob(b, op, job); });
  op.erase();
}

static void lowerSelectBits(Builder &b, SelectBitsOp op) {
  Val set = b(op.getSet()) & op.getMask();
  replaceOp(op, set | (b(op.getClear()) & ~op.getMask()));
}

static void lowerMoveBits(Builder &b, MoveBitsOp op) {
  Val input = b(op.getInput());
  std::map<int, int> masks; // The result's bits, by the distance of their right shift.
  uint64_t matrix = 0;
  for (auto [bit, source] : llvm::enumerate(op.getSources())) {
    if (source < 0)
      continue;
    masks[(source & 7) - static_cast<int>(bit)] |= 1 << bit;
    matrix |= uint64_t{1} << (8 * (7 - bit) + (source & 7));
  }
  if (usesAVX512(input) && (masks.size() > 1 || !masks.contains(0))) {
    Val matrices = b.materialize(matrix, VectorType::get(8, b.getI64Type())).bitcast(b.getI8Type());
    return replaceOp(op, b.callIntrinsic("llvm.x86.vgf2p8affineqb.512", input.getType(),
                                         {input, matrices, b.materialize(0, b.getI8Type())}));
  }
  Val result = b.materialize(0, input.getType());
  for (auto [distance, mask] : masks)
    result = result | ((distance >= 0 ? input >> distance : input << -distance) & mask);
  replaceOp(op, result);
}

static void lowerLookup(Builder &b, LookupOp op) {
  Val indices = b(op.getIndices());
  ArrayRef<int8_t> table = op.getTable();
  auto type = cast<VectorType>(indices.getType());
  auto getEntry = [&](int64_t index) {
    return index >= 0 && index < std::ssize(table) ? table[index] : 0;
  };
  auto createConstant = [&](function_ref<int(int64_t)> element) {
    auto bytes = llvm::map_to_vector(llvm::seq(indices.getWidth()), [&](int64_t position) {
      return static_cast<int8_t>(element(position));
    });
    return b.make<arith::ConstantOp>(DenseElementsAttr::get(type, ArrayRef(bytes)));
  };

  if (usesAVX512(indices)) {
    Val low = createConstant(getEntry);
    if (table.size() <= 64)
      return replaceOp(op, b.callIntrinsic("llvm.x86.avx512.permvar.qi.512", type, {low, indices}));
    Val high = createConstant([&](int64_t position) { return getEntry(64 + position); });
    return replaceOp(
        op, b.callIntrinsic("llvm.x86.avx512.vpermi2var.qi.512", type, {low, indices, high}));
  }
  if (isAArch64(b.target) && indices.getWidth() == 16) {
    // An instruction reads up to four registers. `tbx` keeps the bytes that `tbl` has found.
    Val result;
    for (int first = 0; first < std::ssize(table); first += 64) {
      SmallVector<Value> operands(first > 0, result);
      int64_t registers = llvm::divideCeil(std::min<int64_t>(std::ssize(table) - first, 64), 16);
      for (int64_t part = 0; part < registers; ++part)
        operands.push_back(createConstant(
            [&](int64_t position) { return getEntry(first + 16 * part + position); }));
      operands.push_back(indices ^ first);
      result = b.callIntrinsic(
          ("llvm.aarch64.neon.tb" + Twine(first ? "x" : "l") + Twine(registers)).str(), type,
          operands);
    }
    return replaceOp(op, result);
  }
  if (usesAVX2(indices) || (b.target.hasFeature("ssse3") && indices.getWidth() == 16)) {
    // A shuffle reads 16 entries, and gives 0 for a negative index. Each table holds the XOR with
    // the previous one, so the XOR of all shuffles is the entry.
    StringRef shuffle = usesAVX2(indices) ? "llvm.x86.avx2.pshuf.b" : "llvm.x86.ssse3.pshuf.b.128";
    Val result = b.materialize(0, type);
    for (int first = 0; first < std::ssize(table); first += 16) {
      Val differences = createConstant([&](int64_t position) {
        return getEntry(first + position % 16) ^ getEntry(first - 16 + position % 16);
      });
      result = result ^ b.callIntrinsic(shuffle, type, {differences, indices - first});
    }
    return replaceOp(op, result);
  }
  Val entries = b.getOrCreateTable<int8_t>(
      "bytes_" + llvm::utohexstr(llvm::xxh3_64bits(
                     StringRef(op.getTableAttr().getRawData().data(), table.size()))),
      b.getI8Type(), table);
  replaceOp(op, b.load(entries, indices.to(b.getI32Type())));
}

/// Multiplies the elements at twice their bit width, and adds adjacent pairs.
static Val multiplyPairs(Val first, Val second) {
  Builder &b = first.getBuilder();
  Type wide = b.getIntegerType(2 * first.getElementType().getIntOrFloatBitWidth());
  auto pairs = VectorType::get(first.getWidth() / 2, wide);
  bool areBytes = first.getElementType().isInteger(8);
  if (usesAVX2(first))
    return b.callIntrinsic(areBytes ? "llvm.x86.avx2.pmadd.ub.sw" : "llvm.x86.avx2.pmadd.wd", pairs,
                           {first, second});
  if (areBytes && b.target.hasFeature("ssse3") && first.getWidth() == 16)
    return b.callIntrinsic("llvm.x86.ssse3.pmadd.ub.sw.128", pairs, {first, second});
  Val products = first.to(wide) * second.to(wide);
  auto selectByParity = [&](int parity) {
    return b.shuffle(products, products, first.getWidth() / 2,
                     [&](int64_t position) { return 2 * position + parity; });
  };
  Val even = selectByParity(0);
  return addWrapping(even, selectByParity(1));
}

static StringRef getDotIntrinsic(Val sums, bool wide) {
  TargetAttr target = sums.getBuilder().target;
  if (!sums.getBuilder().capabilities.hasByteDot)
    return "";
  if (isAArch64(target))
    return wide || sums.getWidth() != 4 ? "" : "llvm.aarch64.neon.sdot";
  if (usesAVX512(sums))
    return wide ? "llvm.x86.avx512.vpdpwssd.512" : "llvm.x86.avx512.vpdpbusd.512";
  if (usesAVX2(sums))
    return wide ? "llvm.x86.avx512.vpdpwssd.256" : "llvm.x86.avx512.vpdpbusd.256";
  return "";
}

static void lowerDot(Builder &b, DotOp op) {
  Val sums = b(op.getSums());
  Type i16 = b.getI16Type(), i32 = b.getI32Type(), part = op.getWide() ? i16 : b.getI8Type();
  Val centroids = b(op.getCentroids()).bitcast(part), weights = b(op.getWeights()).bitcast(part);
  if (op.getPairs() && !op.getWide())
    return replaceOp(
        op, addWrapping(sums.bitcast(i16), multiplyPairs(centroids, weights)).bitcast(i32));
  if (StringRef name = getDotIntrinsic(sums, op.getWide()); !name.empty())
    return replaceOp(op, b.callIntrinsic(name, sums.getType(), {sums, centroids, weights}));
  if (op.getWide())
    return replaceOp(op, sums + multiplyPairs(centroids, weights));
  Val wide = centroids.to(i16) & (isAArch64(b.target) ? -1 : 255);
  Val pairs = multiplyPairs(wide, weights.to(i16));
  for (int parity : {0, 1})
    sums = sums + b.shuffle(pairs, pairs, sums.getWidth(),
                            [&](int64_t position) { return 2 * position + parity; });
  replaceOp(op, sums);
}

static void lowerScan(Builder &b, ScanOp op) {
  Val sums = b(op.getInput()), zeros = b.materialize(0, sums.getType());
  int64_t width = sums.getWidth();
  for (int64_t distance = 1; distance < width; distance *= 2)
    sums =
        sums + b.shuffle(zeros, sums, width, [&](int64_t lane) { return width + lane - distance; });
  replaceOp(op, sums);
}

/// Extracting an index costs more than the increment, so two are extracted at a time.
static void lowerAtomicIncrement(Builder &b, AtomicIncrementOp op) {
  Val pairs = b(op.getIndices()).bitcast(b.getI64Type());
  for (int64_t pair = 0; pair < pairs.getWidth(); ++pair)
    for (Val index : {pairs[pair] & 0xffffffffU, pairs[pair] >> 32})
      b.store(b.load(op.getCounters(), index) + 1, op.getCounters(), index);
  op.erase();
}

/// Offsets that come directly from memory are cheaper to load one by one than to extract, and
/// gather instructions are slow on AMD's CPUs.
static void lowerListedGather(Builder &b, vector::GatherOp op) {
  auto list = op.getIndices().getDefiningOp<vector::LoadOp>();
  if (!list || list.getIndices().size() != 1 || op.getOffsets().size() != 1 ||
      !matchPattern(op.getMask(), m_One()))
    return;
  SmallVector<Value> elements;
  for (int64_t lane = 0; lane < op.getType().getNumElements(); ++lane) {
    b.setInsertionPoint(list);
    Val offset = b.load(list.getBase(), b(list.getIndices()[0]) + lane);
    b.setInsertionPoint(op);
    elements.push_back(b.load(op.getBase(), b(op.getOffsets()[0]) + b.index(offset)));
  }
  replaceOp(op, b.make<vector::FromElementsOp>(op.getType(), elements));
}

static void lowerAtomicXor(Builder &b, AtomicXorOp op) {
  b.createFor(0, op.getBits().getType().getNumElements(), 1, [&](Val lane) {
    auto element = [&](Value vector) {
      return b.make<vector::ExtractOp>(vector, OpFoldResult(Value(b.index(lane))));
    };
    Val bits = element(op.getBits());
    b.xorAtomically(bits, op.getWords(), element(op.getIndices()));
  });
  op.erase();
}

static Val convertMaskToBits(Val mask) {
  Builder &b = mask.getBuilder();
  Val bits = mask.bitcast(b.getIntegerType(mask.getWidth()))[0];
  return mask.getWidth() == 32 ? bits : b.make<arith::ExtUIOp>(b.getI32Type(), bits);
}

/// Compresses `first + lane` for the lanes in which `mask` is set. Up to eight lanes use a table,
/// and more use AVX-512.
static Val compressLanes(Val mask, Val first) {
  Builder &b = mask.getBuilder();
  int64_t width = mask.getWidth();
  Type i16 = b.getI16Type();
  if (width > 8) {
    Val laneIndices = b.iota(width).to(i16) + first.to(i16);
    return b.callIntrinsic("llvm.experimental.vector.compress", laneIndices.getType(),
                           {laneIndices, mask, b.materialize(0, laneIndices.getType())});
  }
  SmallVector<int8_t> laneIndices(width << width);
  for (int64_t bits = 0; bits < 1 << width; ++bits)
    for (int64_t lane = 0, count = 0; lane < width; ++lane)
      if (bits >> lane & 1)
        laneIndices[bits * width + count++] = static_cast<int8_t>(lane);
  Val table = b.getOrCreateTable<int8_t>("set_bits_" + Twine(width), b.getI8Type(), laneIndices);
  return b.loadVector(table, convertMaskToBits(mask) * width, width).to(i16) + first.to(i16);
}

static void lowerBucketAppend(Builder &b, BucketAppendOp op) {
  Val keys = b(op.getKeys()).to(b.getI8Type());
  int64_t width = std::gcd(keys.getWidth(), b.target.hasFeature("avx512vbmi2") ? 32 : 8);

  // All loads come first, since a CPU may stall them until the addresses of earlier stores are
  // known.
  struct PendingStore {
    Val lanes, offset;
  };
  SmallVector<PendingStore> stores;
  for (int list = 0; list < static_cast<int>(op.getCount()); ++list) {
    Val all = isEqual(keys, list), end = b.load(op.getEnds(), list);
    for (int64_t first = 0; first < keys.getWidth(); first += width) {
      Val mask = b.shuffle(all, all, width, [&](int64_t lane) { return first + lane; });
      stores.push_back({compressLanes(mask, b(op.getFirst()) + first), end});
      end = end + b.make<math::CtPopOp>(convertMaskToBits(mask));
    }
    b.store(end, op.getEnds(), list);
  }
  for (auto [lanes, offset] : stores)
    b.store(lanes, op.getLists(), offset);
  op.erase();
}

namespace {
struct LowerCPUPrimitives : impl::LowerCPUPrimitivesBase<LowerCPUPrimitives> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requireBackend(module, getCPUBackend())) ||
        failed(verifyLowering(module, Lowering::Functions)))
      return signalPassFailure();
    rewriteEach(module, lowerSubgroupFor);
    rewriteEach(module, lowerSelectBits);
    rewriteEach(module, lowerMoveBits);
    rewriteEach(module, lowerLookup);
    rewriteEach(module, lowerDot);
    rewriteEach(module, lowerScan);
    rewriteEach(module, lowerAtomicIncrement);
    rewriteEach(module, lowerListedGather);
    rewriteEach(module, lowerAtomicXor);
    rewriteEach(module, lowerBucketAppend);
  }
};
} // namespace
} // namespace mlir::readkv
