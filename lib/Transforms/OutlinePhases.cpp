#include "Support/Phases.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_OUTLINEPHASES
#include "readkv/Transforms/Passes.h.inc"

namespace {

/// Builds the function of one phase. Scalars from outside the phase are rematerialized.
class PhaseOutliner {
public:
  PhaseOutliner(RowsOp rowsOp, const Twine &suffix)
      : b(rowsOp), rowsOp(rowsOp), splitTokens(b.schedule.getSplitTokens()) {
    auto kernel = rowsOp->getParentOfType<func::FuncOp>();
    b.setInsertionPoint(kernel);
    phase = b.create<func::FuncOp>((kernel.getName() + "_" + suffix).str(),
                                   getPhaseType(kernel.getFunctionType()));
    b.setInsertionPointToStart(phase.addEntryBlock());
    mapping.map(kernel.getArguments(), phase.getArguments());
    auto extra = phase.getArguments().take_back(PhaseContext::kCount);
    context = {extra[0], extra[1], extra[2], extra[3], extra[4], extra[5], extra[6]};
    computeWorkItem();
  }

  void outline(PhaseOp op) {
    if (op.getPerSplit())
      outlineSplits(op);
    else
      for (Operation &inner : *op.getBody())
        cloneWithInputs(&inner);
    int64_t scratchBytes = 0;
    op.walk([&](BufferOp buffer) {
      scratchBytes = std::max<int64_t>(scratchBytes, *buffer.getOffset() + buffer.getByteSize());
    });
    phase->setAttr(kPhaseAttrName, PhaseAttr::get(b.getContext(), op.getPerSplit(),
                                                  op.getAfterSync(), scratchBytes));
    finish();
  }

  void outlineSplitCounter() {
    b.create<func::ReturnOp>(Value(liveSplits));
    phase->setAttr(kSplitCounterAttrName, b.getUnitAttr());
  }

private:
  void outlineSplits(PhaseOp op) {
    for (Value input : collectInputs(op))
      resolve(input);
    int tile = b.schedule.getTileTokens();
    auto runTile = [&](Val start, Val last) {
      Val first = max(begin - start, 0);
      mapping.map(op.getBody()->getArguments(), ArrayRef<Value>{start, first, last});
      for (Operation &inner : *op.getBody())
        b.clone(inner, mapping);
    };
    auto runContiguousTile = [&](Val start) { runTile(start, min(end - start, tile)); };
    Val split = b(context.split);
    b.createIf(split < liveSplits, [&] {
      if (int pageTokens = b.schedule.getInterleaveTokens()) {
        Val start = (begin / pageTokens + split) * pageTokens;
        Val lastPage = min(max(getPageCount() - 1 - split, 0) / liveSplits, tile / pageTokens - 1);
        Val lastPageTokens = min(end - start - lastPage * liveSplits * pageTokens, pageTokens);
        return runTile(start, lastPage * pageTokens + lastPageTokens);
      }
      Val start = (begin / splitTokens + split) * splitTokens;
      if (tile == splitTokens)
        return runContiguousTile(start);
      Val first = max(start, begin / tile * tile);
      b.createFor(first, select(begin < end, min(start + splitTokens, end), first), tile,
                  runContiguousTile);
    });
  }

  /// The number of pages that the span of interleaved splits overlaps.
  Val getPageCount() {
    int pageTokens = b.schedule.getInterleaveTokens();
    return ceilDiv(end, pageTokens) - begin / pageTokens;
  }

  void computeWorkItem() {
    Val rest = b(context.workItem);
    for (BlockArgument coordinate : llvm::reverse(rowsOp.getBody()->getArguments())) {
      Val count = resolve(rowsOp.getSizes()[coordinate.getArgNumber()]).to(b.getI32Type());
      mapping.map(coordinate, Value(coordinate.getArgNumber() == 0 ? rest : rest % count));
      rest = rest / count;
    }
    SpanOp span = rowsOp.getSpan();
    begin = span ? resolve(span.getBegin()) : b.i32(0);
    end = span ? resolve(span.getEnd()) : begin;
    Val needed = b.schedule.isInterleaved()
                     ? ceilDiv(getPageCount(), splitTokens / b.schedule.getInterleaveTokens())
                     : ceilDiv(end, splitTokens) - begin / splitTokens;
    liveSplits = clamp(needed, 1, b(context.splits));
    for (SpanFitsOp op : rowsOp.getOps<SpanFitsOp>())
      mapping.map(op.getResult(), Value(needed <= liveSplits));
  }

  Val resolve(Value value) {
    if (!mapping.contains(value))
      cloneWithInputs(value.getDefiningOp());
    return b(mapping.lookup(value));
  }

  void cloneWithInputs(Operation *op) {
    for (Value input : collectInputs(op))
      resolve(input);
    b.clone(*op, mapping);
  }

  Val getWorkspaceIndex(Val split) {
    Val index = b(context.firstSlice) + split;
    return select(index < b(context.splits), index, index - b(context.splits));
  }

  /// Replaces `op` by a view of `buffer` that starts `shift` bytes later.
  void replaceByView(Operation *op, BufferOp buffer, Operand shift) {
    // Each `per_split` buffer holds the slices of all splits contiguously.
    Val offset =
        (buffer.getPerSplit() ? b.index(b(context.splits)) : b.index(1)) * *buffer.getOffset();
    Value memory = buffer.getSpace() == MemorySpace::Scratch ? context.scratch
                   : buffer.getPerSplit()                    ? context.splitWorkspace
                                                             : context.workspace;
    Value result = op->getResult(0);
    setMemorySpace(result, std::nullopt);
    replaceOp(op, b.make<memref::ViewOp>(result.getType(), memory, offset + b.index(shift),
                                         Value(b.index(buffer.getSize()))));
  }

  void finish() {
    b.create<func::ReturnOp>(Value(liveSplits));
    phase.walk([&](SplitCountOp op) { replaceOp(op, liveSplits); });
    phase.walk([&](WorkspaceIndexOp op) {
      b.setInsertionPoint(op);
      replaceOp(op, getWorkspaceIndex(b(op.getSplit())));
    });
    phase.walk([&](SplitSliceOp op) {
      b.setInsertionPoint(op);
      auto buffer = op.getStacked().getDefiningOp<BufferOp>();
      replaceByView(op, buffer,
                    b.index(getWorkspaceIndex(b(context.split))) * buffer.getByteSize());
    });
    phase.walk([&](BudgetGroupBufferOp op) { // The workspaces of a budget group are contiguous.
      b.setInsertionPoint(op);
      Val distance = b(op.getMember()) - resolve(rowsOp.getBody()->getArguments().back());
      replaceByView(op, op.getBuffer().getDefiningOp<BufferOp>(),
                    b.index(distance) * getWorkItemWorkspaceBytes(b.index(b(context.splits))));
    });
    phase.walk([&](BufferOp op) {
      b.setInsertionPoint(op);
      replaceByView(op, op, 0);
    });
  }

  Builder b;
  RowsOp rowsOp;
  int splitTokens;
  func::FuncOp phase;
  PhaseContext context;
  IRMapping mapping;
  Val begin, end, liveSplits;
};

} // namespace

static void outlinePhases(Builder &b, RowsOp rowsOp) {
  for (auto [index, phase] : llvm::enumerate(rowsOp.getOps<PhaseOp>()))
    PhaseOutliner(rowsOp, Twine(index)).outline(phase);
  if (b.capabilities.needsSplitCounter)
    PhaseOutliner(rowsOp, "index").outlineSplitCounter();
  rowsOp->getParentOp()->erase();
}

static LogicalResult checkOutlinable(Operation *op) {
  if (isa<SplitSliceOp, BudgetGroupBufferOp>(op) && !op->getOperand(0).getDefiningOp<BufferOp>())
    return op->emitOpError("expects a buffer defined by readkv.buffer");
  if (isa<SplitsOp>(op))
    return op->emitOpError("must have become a phase: run --readkv-form-phases first");
  auto kernel = dyn_cast<func::FuncOp>(op);
  if (!kernel || kernel.getOps<RowsOp>().empty())
    return success();
  if (!kernel.getBody().hasOneBlock() || !llvm::hasSingleElement(kernel.getOps<RowsOp>()) ||
      !isa<ModuleOp>(op->getParentOp()))
    return kernel.emitOpError("must be a top-level function with one block and one readkv.rows");
  return success();
}

namespace {
struct OutlinePhases : impl::OutlinePhasesBase<OutlinePhases> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requirePhases(module)) || failed(requireLaunchData(module)) ||
        failed(requireOffsets(module)) || failed(walkUntilFailure(module, checkOutlinable)))
      return signalPassFailure();
    rewriteEach(module, outlinePhases);
  }
};
} // namespace
} // namespace mlir::readkv
