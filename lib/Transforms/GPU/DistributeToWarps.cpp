#include "GPU/GPUBackend.h"
#include "GPU/Jobs.h"
#include "GPU/Warp.h"
#include "Support/Legality.h"
#include "Support/Maps.h"
#include "Support/Phases.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_DISTRIBUTETOWARPS
#include "readkv/Transforms/Passes.h.inc"

/// The number of elements of `type` per lane, or 0 if it is not a warp-wide vector.
static int64_t getElementsPerLane(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.getNumElements() / kWarpSize : 0;
}

static bool isPerLane(Operation *op) { return op->getParentOfType<PerLaneOp>() != nullptr; }

static Type getLaneType(Type type) {
  Type element = getElementTypeOrSelf(type);
  return getElementsPerLane(type) == 1 ? element
                                       : VectorType::get(getElementsPerLane(type), element);
}

// Ops that access memory or other lanes are rewritten through casts between a warp-wide vector and
// this thread's elements of it. The casts fold away once all vectors have per-thread types.

static Val getLaneValue(Builder &b, Value vector) {
  return b(
      b.create<UnrealizedConversionCastOp>(getLaneType(vector.getType()), vector).getResult(0));
}

static Val getLaneElement(Builder &b, Value vector, int64_t index) {
  Val laneValue = getLaneValue(b, vector);
  return laneValue.getWidth() ? laneValue[index] : laneValue;
}

static void replaceByLaneValue(Builder &b, Operation *op, Value laneValue) {
  replaceOp(op, b.create<UnrealizedConversionCastOp>(op->getResultTypes(), laneValue).getResult(0));
}

static void replaceByElements(Builder &b, Operation *op, function_ref<Value(int64_t)> getElement) {
  Type type = op->getResult(0).getType();
  auto elements = llvm::map_to_vector(llvm::seq(getElementsPerLane(type)), getElement);
  replaceByLaneValue(b, op,
                     elements.size() == 1
                         ? elements[0]
                         : b.make<vector::FromElementsOp>(getLaneType(type), elements));
}

/// The shuffle tells ptxas that the jobs' scalars and branches are warp-uniform.
static Val getWarpId(func::FuncOp phase, Builder &b) {
  if (auto found = phase.getOps<NVVM::ShflOp>(); !found.empty())
    return b((*found.begin()).getResult());
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&phase.front());
  return shuffle(b, NVVM::ShflKind::idx, getThreadId(b) / kWarpSize, 0);
}

static void distributeSubgroupFor(Builder &b, SubgroupForOp op) {
  Val warp = getWarpId(op->getParentOfType<func::FuncOp>(), b) % b.schedule.getSubgroups();
  inlineSubgroupJobs(b, op, warp);
  b.create<NVVM::Barrier0Op>();
  op.erase();
}

template <typename Op>
static Val getLaneAddress(Builder &b, Op op, int64_t index = 0) {
  Val start, offset;
  if constexpr (llvm::is_one_of<Op, vector::GatherOp, vector::ScatterOp>::value)
    start = b(op.getOffsets()[0]), offset = getLaneElement(b, op.getIndices(), index);
  else
    start = b(op.getIndices()[0]),
    offset = getLaneId(b) * getElementsPerLane(op.getVectorType()) + index;
  // Most buffers are small, so 32-bit addition is sufficient, and cheaper on a GPU.
  auto widened = start.getDefiningOp<arith::IndexCastOp>();
  if (widened && widened.getIn().getType() == offset.getType())
    return b(widened.getIn()) + offset;
  return start + b.index(offset);
}

static unsigned getLaneBytes(VectorType type) {
  return getElementsPerLane(type) * type.getElementTypeBitWidth() / 8;
}

static void distributeLoad(Builder &b, vector::LoadOp op) {
  if (int64_t count = getElementsPerLane(op.getType())) {
    Val address = getLaneAddress(b, op);
    replaceByLaneValue(
        b, op,
        count == 1 ? b.load(op.getBase(), address)
                   : b.loadVector(op.getBase(), address, count, getLaneBytes(op.getType())));
  }
}

static void distributeStore(Builder &b, vector::StoreOp op) {
  if (!getElementsPerLane(op.getVectorType()))
    return;
  Val address = getLaneAddress(b, op);
  b.store(getLaneValue(b, op.getValueToStore()), op.getBase(), address,
          getLaneBytes(op.getVectorType()));
  op.erase();
}

/// A mask that is known to be all true needs no branch.
static Val getLaneMask(Builder &b, Value mask, int64_t index) {
  return matchPattern(mask, m_One()) ? b.materialize(1, b.getI1Type())
                                     : getLaneElement(b, mask, index);
}

template <typename Op>
static void distributeMaskedLoad(Builder &b, Op op) {
  replaceByElements(b, op, [&](int64_t index) {
    Val mask = getLaneMask(b, op.getMask(), index), address = getLaneAddress(b, op, index);
    return b.loadIf(mask, op.getBase(), address, getLaneElement(b, op.getPassThru(), index));
  });
}

template <typename Op>
static void distributeMaskedStore(Builder &b, Op op) {
  for (int64_t index = 0; index < getElementsPerLane(op.getVectorType()); ++index) {
    Val mask = getLaneMask(b, op.getMask(), index), address = getLaneAddress(b, op, index);
    b.storeIf(mask, getLaneElement(b, op.getValueToStore(), index), op.getBase(), address);
  }
  op.erase();
}

static void distributeStep(Builder &b, vector::StepOp op) {
  Val first = getLaneId(b) * getElementsPerLane(op.getType());
  replaceByElements(b, op, [&](int64_t index) { return b.index(first + index); });
}

static void distributeBroadcast(Builder &b, vector::BroadcastOp op) {
  if (getElementsPerLane(op.getType()))
    replaceByElements(b, op, [&](int64_t) { return op.getSource(); });
}

static void distributeConstant(Builder &b, arith::ConstantOp op) {
  if (!getElementsPerLane(op.getType()))
    return;
  Value scalar = b.create<arith::ConstantOp>(
      cast<DenseElementsAttr>(op.getValue()).getSplatValue<TypedAttr>());
  replaceByElements(b, op, [&](int64_t) { return scalar; });
}

static void distributeReduction(Builder &b, vector::ReductionOp op) {
  Val value = getLaneElement(b, op.getVector(), 0);
  bool isSum = op.getKind() == vector::CombiningKind::ADD;
  auto combine = [&](Val other) {
    value = isSum             ? addWrapping(value, other)
            : value.isFloat() ? maxNumber(value, other)
                              : max(value, other);
  };
  for (int64_t index = 1; index < getElementsPerLane(op.getVector().getType()); ++index)
    combine(getLaneElement(b, op.getVector(), index));
  if (!value.isFloat())
    return replaceOp(op, reduceWarp(isSum ? NVVM::ReduxKind::ADD : NVVM::ReduxKind::MAX, value));
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    combine(shuffle(b, NVVM::ShflKind::bfly, value, distance));
  replaceOp(op, value);
}

static void distributeScan(Builder &b, ScanOp op) {
  replaceByLaneValue(b, op, scanWarp(getLaneValue(b, op.getInput())));
}

static void distributeAtomicIncrement(Builder &b, AtomicIncrementOp op) {
  for (int64_t index = 0; index < getElementsPerLane(op.getIndices().getType()); ++index) {
    Value counterIndex = b.index(getLaneElement(b, op.getIndices(), index));
    b.create<memref::AtomicRMWOp>(arith::AtomicRMWKind::addi, b.i32(1), op.getCounters(),
                                  counterIndex);
  }
  op.erase();
}

static void distributeAtomicXor(Builder &b, AtomicXorOp op) {
  Val bits = getLaneValue(b, op.getBits());
  b.xorAtomically(bits, op.getWords(), getLaneValue(b, op.getIndices()));
  op.erase();
}

static void distributePrefetch(Builder &b, PrefetchOp op) {
  Val address = b.getPointer(op.getArray(), getLaneValue(b, op.getIndices()));
  createInlineAsm(b, nullptr, "prefetch.global.L2 [$0];", "l",
                  castToAddressSpace(NVVM::NVVMMemorySpace::Global, address));
  op.erase();
}

static void distributeBucketAppend(Builder &b, BucketAppendOp op) {
  Val key = getLaneValue(b, op.getKeys()), fullMask = b.i32(-1);
  Val matchMask =
      b.make<NVVM::MatchSyncOp>(b.getI32Type(), fullMask, key, NVVM::MatchSyncKind::any);
  Val rank = b.make<math::CtPopOp>(matchMask & b.make<NVVM::LaneMaskLtOp>(b.getI32Type()));
  Val end = b.load(op.getEnds(), key);
  b.create<NVVM::SyncWarpOp>(fullMask);
  b.store((b(op.getFirst()) + getLaneId(b)).to(b.getI16Type()), op.getLists(), end + rank);
  b.storeIf(isEqual(rank, 0), end + b.make<math::CtPopOp>(matchMask), op.getEnds(), key);
  b.create<NVVM::SyncWarpOp>(fullMask);
  op.erase();
}

/// `rewriteEach` for the ops outside `readkv.per_lane`.
template <typename Op>
static void distributeEach(ModuleOp module, void (*distribute)(Builder &, Op)) {
  for (Op op : collectOps<Op>(module))
    if (!isPerLane(op)) {
      Builder b(op);
      distribute(b, op);
    }
}

/// Whether `op`, which has vector operands or results, is element-wise or has a rewrite above.
static bool isDistributable(Operation *op) {
  auto hasOneElementPerLane = [](Type type) {
    return !isa<VectorType>(type) || getElementsPerLane(type) == 1;
  };
  auto isMultidimensional = [](Type type) {
    return isa<MemRefType>(type) && cast<MemRefType>(type).getRank() != 1;
  };
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([](arith::ConstantOp constant) { return isa<SplatElementsAttr>(constant.getValue()); })
      .Case(
          [](vector::BroadcastOp broadcast) { return !isa<VectorType>(broadcast.getSourceType()); })
      .Case([](vector::ReductionOp reduction) {
        using enum vector::CombiningKind;
        return !reduction.getAcc() &&
               llvm::is_contained({ADD, MAXSI, MAXNUMF}, reduction.getKind());
      })
      .Case<ScanOp, AtomicXorOp, PrefetchOp, BucketAppendOp>(
          [&](Operation *) { return llvm::all_of(op->getOperandTypes(), hasOneElementPerLane); })
      .Case<vector::LoadOp, vector::StoreOp, vector::MaskedLoadOp, vector::MaskedStoreOp,
            vector::GatherOp, vector::ScatterOp>(
          [&](Operation *) { return !hasType(op, isMultidimensional); })
      .Case<vector::StepOp, AtomicIncrementOp>([](Operation *) { return true; })
      .Default([&](Operation *) {
        return isa_and_present<scf::SCFDialect>(op->getDialect()) ||
               op->hasTrait<OpTrait::Elementwise>();
      });
}

/// Outside `readkv.per_lane`, scalars must be warp-uniform and vectors warp-wide.
static LogicalResult checkWarpWideOp(Operation *op) {
  if (isPerLane(op))
    return success();
  if (isa_and_present<NVVM::NVVMDialect>(op->getDialect()) || isa<LLVM::InlineAsmOp>(op))
    return op->emitOpError("is per-thread, so it must be inside readkv.per_lane");
  if (isa<SubgroupForOp>(op) && !op->getParentOfType<func::FuncOp>())
    return op->emitOpError("must be inside func.func");
  auto isPartialVector = [](Type type) {
    return isa<VectorType>(type) && cast<VectorType>(type).getNumElements() % kWarpSize != 0;
  };
  if (hasType(op, isPartialVector))
    return op->emitOpError()
           << "is outside readkv.per_lane, so its vectors must have a multiple of " << kWarpSize
           << " elements";
  if (hasType(op, llvm::IsaPred<VectorType>) && !isDistributable(op))
    return op->emitOpError("cannot be distributed over the threads of a warp");
  return success();
}

/// The remaining ops are element-wise, so only their types change.
static void convertToLaneTypes(ModuleOp module) {
  auto retype = [](ValueRange values) {
    for (Value value : values)
      if (getElementsPerLane(value.getType()))
        value.setType(getLaneType(value.getType()));
  };
  module.walk([&](Operation *op) {
    if (isPerLane(op))
      return;
    retype(op->getResults());
    for (Region &region : op->getRegions())
      retype(region.getArguments());
  });
  module.walk([](UnrealizedConversionCastOp op) {
    if (op.getNumOperands() == 1 && llvm::equal(op.getOperandTypes(), op.getResultTypes()))
      replaceOp(op, op.getOperand(0));
  });
}

namespace {
struct DistributeToWarps : impl::DistributeToWarpsBase<DistributeToWarps> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requireLaunchData(module)) || failed(requireBackend(module, getGPUBackend())) ||
        failed(verifyLowering(module, Lowering::Functions)) ||
        failed(walkUntilFailure(module, checkWarpWideOp)))
      return signalPassFailure();
    distributeEach(module, distributeSubgroupFor);
    distributeEach(module, distributeLoad);
    distributeEach(module, distributeStore);
    distributeEach(module, distributeMaskedLoad<vector::MaskedLoadOp>);
    distributeEach(module, distributeMaskedLoad<vector::GatherOp>);
    distributeEach(module, distributeMaskedStore<vector::MaskedStoreOp>);
    distributeEach(module, distributeMaskedStore<vector::ScatterOp>);
    distributeEach(module, distributeStep);
    distributeEach(module, distributeBroadcast);
    distributeEach(module, distributeConstant);
    distributeEach(module, distributeReduction);
    distributeEach(module, distributeScan);
    distributeEach(module, distributeAtomicIncrement);
    distributeEach(module, distributeAtomicXor);
    distributeEach(module, distributePrefetch);
    distributeEach(module, distributeBucketAppend);
    convertToLaneTypes(module);
    rewriteEach(module, inlineBody<PerLaneOp>);
  }
};
} // namespace
} // namespace mlir::readkv
