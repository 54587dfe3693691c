#include "Decompose/Decompositions.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"
#include "readkv/Dialect/DepthRule.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_DECOMPOSE
#include "readkv/Transforms/Passes.h.inc"

static void decomposeAttention(Builder &b, AttentionOp op) {
  (op.getTolerance() ? decomposeToleranceReader : decomposeRateReader)(b, op);
}

template <typename Op, void (*decompose)(Builder &, Op)>
static void decomposeAndErase(Builder &b, Op op) {
  decompose(b, op);
  op.erase();
}

namespace {
struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override {
    auto checkRule = [](AttentionOp op) {
      return verifyDepthRule(cast<func::FuncOp>(op->getParentOp()));
    };
    if (failed(walkUntilFailure(getOperation(), checkRule)))
      return signalPassFailure();
    rewriteEach(getOperation(), decomposeAndErase<AttentionOp, decomposeAttention>);
    for (func::FuncOp function : findRuleFunctions(getOperation()))
      function.erase();
    rewriteEach(getOperation(), decomposeAndErase<MergeAttentionOp, decomposeMerge>);
    rewriteEach(getOperation(), decomposeAndErase<AppendOp, decomposeAppend>);
    rewriteEach(getOperation(), decomposeAndErase<DequantizeOp, decomposeDequantize>);
  }
};
} // namespace
} // namespace mlir::readkv
