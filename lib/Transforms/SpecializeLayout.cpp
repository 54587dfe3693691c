#include "Support/Centroids.h"
#include "Support/Layouts.h"
#include "Support/Maps.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

#include "mlir/IR/AttrTypeSubElements.h"
#include "readkv/Dialect/PageLayout.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_SPECIALIZELAYOUT
#include "readkv/Transforms/Passes.h.inc"

static LogicalResult checkCache(CacheOp op, TargetAttr target) {
  CacheType cache = op.getType();
  auto pages = dyn_cast<BlockArgument>(op.getPages());
  if (!pages || !isa<func::FuncOp>(pages.getOwner()->getParentOp()) ||
      !pages.getOwner()->isEntryBlock())
    return op.emitOpError("expects pages that are an argument of the kernel");
  if (failed(verifyLayout(op, target, cache)))
    return failure();
  int64_t actual = op.getPages().getType().getDimSize(1),
          expected = PageLayout::getPageBytes(cache);
  if (ShapedType::isStatic(actual) && actual != expected)
    return op.emitOpError() << "expects pages of " << expected << " bytes, but got " << actual;
  return success();
}

static void annotatePages(Builder &b, CacheOp op) {
  CacheType cache = op.getType();
  // The runtime checks the page size if the argument's type has it.
  auto pages = cast<BlockArgument>(op.getPages());
  auto kernel = cast<func::FuncOp>(pages.getOwner()->getParentOp());
  MemRefType type = op.getPages().getType();
  pages.setType(MemRefType(
      MemRefType::Builder(type).setShape({type.getDimSize(0), PageLayout::getPageBytes(cache)})));
  kernel.setArgAttr(pages.getArgNumber(), kCacheAttrName, TypeAttr::get(cache));
  kernel.setType(b.getFunctionType(kernel.front().getArgumentTypes(), {}));
}

/// A code of the kind `auto` takes the kind of the kernel's cache.
template <typename Op>
static void resolveCodeKind(Builder &b, Op op) {
  auto kernel = op->template getParentOfType<func::FuncOp>();
  if (!kernel)
    return;
  auto caches = kernel.template getOps<CacheOp>();
  CodeAttr code = op.getCode();
  if (code.getKind() == CodeKind::Auto && !caches.empty() && code.isUniform())
    op.setCodeAttr(CodeAttr::get(b.getContext(), code.getBits(),
                                 (*caches.begin()).getType().getCodeKind(), code.getCompact()));
}

/// Later passes then never read a digit that compact keys do not store.
static void limitToStoredDepths(Builder &b, PrefixReadOp op) {
  CodesType codes = op.getCodes().getType();
  if (!codes.getCode().getCompact())
    return;
  SmallVector<Value> inputs(op.getDepths() ? 1 : 0, op.getDepths());
  Vals depths =
      buildMap(b, Reduction::None, inputs,
               [&](auto &x) {
                 Val stored =
                     getStoredDepth(codes.getCode(), codes.getDim(), x.column).to(b.getI8Type());
                 return Vals{inputs.empty() ? stored : min(x[0], stored)};
               },
               {1, codes.getDim()});
  op.getDepthsMutable().assign(depths[0]);
}

static LogicalResult checkCacheQuery(Operation *op) {
  if (isa<CapacityOp, StartOp, LengthOp>(op) && !op->getOperand(0).getDefiningOp<CacheOp>())
    return op->emitOpError("expects a cache defined by readkv.cache");
  return success();
}

static Val computeCapacity(Builder &b, Value cache) {
  return b.make<memref::DimOp>(cache.getDefiningOp<CacheOp>().getPageTable(), 1) *
         cast<CacheType>(cache.getType()).getLayout().getPageTokens();
}

static void expandCapacity(Builder &b, CapacityOp op) {
  replaceOp(op, computeCapacity(b, op.getCache()));
}

static void expandPageTokens(Builder &b, PageTokensOp op) {
  replaceOp(op, b.i32(op.getCache().getType().getLayout().getPageTokens()));
}

static void expandStart(Builder &b, StartOp op) {
  replaceOp(
      op,
      max(b.loadOr(op.getCache().getDefiningOp<CacheOp>().getStarts(), b(op.getSequence()), 0), 0));
}

static void expandLength(Builder &b, LengthOp op) {
  Val length =
      b.loadOr(op.getCache().getDefiningOp<CacheOp>().getLengths(), b(op.getSequence()), -1);
  Val valid = (length >= 0) & (b.index(length) <= computeCapacity(b, op.getCache()));
  replaceOp(op, {select(valid, length, 0), valid});
}

namespace {
struct SpecializeLayout : impl::SpecializeLayoutBase<SpecializeLayout> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<TargetAttr> target = requireTarget(module);
    if (failed(target) || failed(walkUntilFailure(module, checkCacheQuery)))
      return signalPassFailure();
    AttrTypeReplacer replacer;
    replacer.addReplacement([&](CacheType cache) -> Type {
      LayoutAttr layout = cache.getLayout() ? cache.getLayout() : selectLayout(*target, cache);
      return CacheType::get(&getContext(), cache.getHeads(), cache.getKeyDim(), cache.getValueDim(),
                            cache.getKeys(), cache.getValues(), layout);
    });
    replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
    if (failed(walkUntilFailure(module, [&](CacheOp op) { return checkCache(op, *target); })))
      return signalPassFailure();
    rewriteEach(module, annotatePages);
    rewriteEach(module, resolveCodeKind<AllocateOp>);
    rewriteEach(module, resolveCodeKind<EncodeOp>);
    rewriteEach(module, limitToStoredDepths);
    rewriteEach(module, expandCapacity);
    rewriteEach(module, expandPageTokens);
    rewriteEach(module, expandStart);
    rewriteEach(module, expandLength);
  }
};
} // namespace
} // namespace mlir::readkv
