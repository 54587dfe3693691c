#include "Support/Phases.h"
#include "Support/Preconditions.h"
#include "readkv/Dialect/DepthRule.h"

#include "llvm/ADT/StringExtras.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_VERIFYKERNEL
#include "readkv/Transforms/Passes.h.inc"

/// The suggested replacement for an op that `verifyKernel` rejects.
static StringRef suggestCorrection(Operation *op) {
  auto isTensor = llvm::IsaPred<TensorType>;
  if (isa<memref::StoreOp>(op))
    return "write arrays with readkv.store";
  if (isa<scf::SCFDialect>(op->getDialect()))
    return "use arith.select for a condition, and readkv.map for a loop";
  if (!isa<ReadKVDialect>(op->getDialect()))
    return llvm::any_of(op->getResultTypes(), isTensor) || isa<math::MathDialect>(op->getDialect())
               ? "compute it element by element in a readkv.map"
               : "use arith ops on scalars of type i32, i64, f32 or f64";
  return isa<RowsOp>(op->getParentOp()) ? "it is internal to the compiler, so use the tensor ops"
                                        : "put tensor ops directly in a readkv.rows";
}

/// Outside its one call op, a kernel may only compute scalars, since every thread repeats that
/// code.
static LogicalResult verifyKernel(ModuleOp module) {
  auto ops = llvm::to_vector(llvm::make_pointer_range(*module.getBody()));
  for (func::FuncOp function : findRuleFunctions(module))
    llvm::erase(ops, function.getOperation());
  auto kernel = ops.size() == 1 ? dyn_cast<func::FuncOp>(ops.front()) : nullptr;
  if (!kernel || !kernel.getBody().hasOneBlock() || kernel.getNumResults() != 0)
    return module.emitError("expected one function, with one block and no results, beside any "
                            "@key_weight, @key_depth, @value_weight and @value_depth");
  if (!llvm::all_of(kernel.getName(), [](char c) { return llvm::isAlnum(c) || c == '_'; }) ||
      kernel.getName().empty() || !llvm::isAlpha(kernel.getName().front()))
    return kernel.emitError("expected a name that starts with a letter and is a C identifier");
  for (Type type : kernel.getArgumentTypes())
    if (!isKernelArgumentType(type))
      return kernel.emitError() << "expected arguments that are i32, f32, f64 or strided memrefs "
                                   "of i8, i16, i32, i64, f16, bf16 or f32, but got "
                                << type;
  int callCount = 0;
  WalkResult walk = kernel.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
    if (isa<AttentionOp, AppendOp, DequantizeOp, MergeAttentionOp, RowsOp>(op)) {
      ++callCount;
      return success();
    }
    if (isa<MapOp>(op))
      return op->getParentOfType<RowsOp>()
                 ? WalkResult::skip()
                 : WalkResult(op->emitOpError("must be inside readkv.rows"));
    if (auto size = dyn_cast<memref::DimOp>(op);
        size && !(isa<MemRefType>(size.getSource().getType()) && size.getConstantIndex() >= 0 &&
                  size.getConstantIndex() < cast<MemRefType>(size.getSource().getType()).getRank()))
      return op->emitOpError("expects a constant dimension that its memref has");
    if (isa<func::FuncOp, func::ReturnOp, memref::DimOp, memref::LoadOp, CacheOp, CapacityOp,
            PageTokensOp>(op))
      return success();
    if (isa_and_present<arith::ArithDialect>(op->getDialect()) && hasSupportedScalarTypes(op))
      return success();
    if (isa<RowsOp>(op->getParentOp()) &&
        isa<SpanOp, SpanFitsOp, StartOp, LengthOp, CodesOp, SlotsOp, PartnerOp, ScalarOp, ScalesOp,
            PrefixReadOp, PrefixDotOp, DecodeOp, EncodeOp, WriteOp, AllocateOp, SoftmaxOp,
            ProjectOp, LoadOp, StoreOp>(op))
      return success();
    return op->emitOpError() << "is not allowed in '" << op->getParentOp()->getName() << "'; "
                             << suggestCorrection(op);
  });
  if (!walk.wasInterrupted() && callCount != 1)
    return kernel.emitError()
           << "expected one readkv.attention, append, dequantize, merge_attention or rows, but got "
           << callCount;
  return failure(walk.wasInterrupted() || failed(verifyDepthRule(kernel)));
}

/// The array that `operand` refers to. For codes or prefixes, that is the pages and a side.
static std::pair<Value, std::optional<Side>> getStorage(Value operand) {
  if (auto read = operand.getDefiningOp<PrefixReadOp>())
    operand = read.getCodes();
  if (!isa_and_present<CodesOp, SlotsOp>(operand.getDefiningOp()))
    return {operand, std::nullopt};
  auto cache = operand.getDefiningOp()->getOperand(0).getDefiningOp<CacheOp>();
  return {cache.getPages(), cast<CodesType>(operand.getType()).getSide()};
}

/// Whether `op` reads memory that `written`, an array or codes, refers to.
static bool readsStorage(Operation *op, Value written) {
  auto [array, side] = getStorage(written);
  if (auto cache = dyn_cast<CacheOp>(op)) // Its users read all operands except the pages.
    return llvm::is_contained(cache->getOperands().drop_front(), array);
  if (!hasSingleEffect<MemoryEffects::Read>(op))
    return false;
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    auto [readArray, readSide] = getStorage(operand);
    return readArray == array && (!side || !readSide || side == readSide);
  });
}

/// With a span, ops are reordered and rematerialized by their SSA dependencies alone. So are
/// scalar loads outside `readkv.rows`, which every work item repeats.
static LogicalResult verifyAliasing(Operation *writer) {
  if (!isa<StoreOp, WriteOp>(writer))
    return success();
  bool hasSpan = writer->getParentOfType<RowsOp>().getSpan() != nullptr;
  Value written = isa<StoreOp>(writer) ? Value(cast<StoreOp>(writer).getArray())
                                       : cast<WriteOp>(writer).getCodes();
  return walkUntilFailure(
      writer->getParentOfType<func::FuncOp>(), [&](Operation *reader) -> LogicalResult {
        bool isSharedLoad = isa<memref::LoadOp>(reader) && !reader->getParentOfType<RowsOp>();
        if ((!hasSpan && !isSharedLoad) || !readsStorage(reader, written))
          return success();
        InFlightDiagnostic error =
            writer->emitOpError()
            << "writes memory that '" << reader->getName()
            << (hasSpan ? "' reads, which is not allowed in a kernel with a readkv.span"
                        : "' reads outside readkv.rows; move the load into readkv.rows");
        error.attachNote(reader->getLoc()) << "the read is here";
        return error;
      });
}

namespace {
struct VerifyKernel : impl::VerifyKernelBase<VerifyKernel> {
  void runOnOperation() override {
    if (failed(verifyKernel(getOperation())) ||
        failed(walkUntilFailure(getOperation(), verifyAliasing)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::readkv
