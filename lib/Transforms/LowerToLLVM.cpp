#include "Support/Phases.h"
#include "Support/Rewrite.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_LOWERTOLLVM
#include "readkv/Transforms/Passes.h.inc"

/// On a CPU without a fused instruction, a strict FMA would call libm.
static void relaxFma(Builder &b, math::FmaOp op) {
  replaceOp(op, b.make<LLVM::FMulAddOp>(op.getA(), op.getB(), op.getC()));
}

/// Upstream's lowering lets the induction variable wrap, which prevents LLVM's strength reduction.
static void lowerForWithoutWrapping(Builder &b, scf::ForOp op) {
  Vals state = b(op.getInitArgs());
  state.insert(state.begin(), b(op.getLowerBound()));
  Vals results = b.createWhile(
      state, [&](const Vals &values) { return values[0] < b(op.getUpperBound()); },
      [&](const Vals &values) {
        for (auto [argument, value] : llvm::zip_equal(op.getBody()->getArguments(), values))
          argument.replaceAllUsesWith(value);
        auto &body = op.getBody()->getOperations();
        b.getInsertionBlock()->getOperations().splice(b.getInsertionPoint(), body, body.begin(),
                                                      std::prev(body.end()));
        Vals next = b(op.getYieldedValues());
        next.insert(next.begin(), values[0] + b(op.getStep()));
        return next;
      });
  replaceOp(op, llvm::to_vector_of<Value>(llvm::drop_begin(results)));
}

static LogicalResult convert(ModuleOp module) {
  MLIRContext *context = module.getContext();
  RewritePatternSet approximations(context);
  populateMathPolynomialApproximationPatterns(
      approximations, [](StringRef name) { return name == "math.tanh" || name == "math.log2"; });
  walkAndApplyPatterns(module, std::move(approximations));
  rewriteEach(module, relaxFma);
  rewriteEach(module, lowerForWithoutWrapping);

  LLVMTypeConverter converter(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
  populateFuncToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  populateVectorToLLVMConversionPatterns(converter, patterns);
  vector::populateVectorStepLoweringPatterns(patterns);
  LLVMConversionTarget target(*context);
  DialectRegistry targetDialects;
  for (const Backend *backend : getBackends())
    backend->registerDialects(targetDialects);
  for (StringRef name : targetDialects.getDialectNames())
    target.addLegalDialect(name);
  target.addLegalOp<ModuleOp>();
  if (failed(applyFullConversion(module, target, std::move(patterns))))
    return failure();

  SmallVector<UnrealizedConversionCastOp> casts, remaining;
  module.walk([&](UnrealizedConversionCastOp op) { casts.push_back(op); });
  reconcileUnrealizedCasts(casts, &remaining);
  return remaining.empty() ? success() : remaining.front().emitOpError("was not lowered");
}

namespace {
struct LowerToLLVM : impl::LowerToLLVMBase<LowerToLLVM> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(convert(module)))
      return signalPassFailure();
    // Strides may be negative, and masked lanes or prefetches may point outside an array.
    module.walk([](LLVM::GEPOp op) { op.setNoWrapFlags(LLVM::GEPNoWrapFlags::none); });
    // Translation uses a default data layout, in which i64 has an alignment of only 4.
    auto alignWords = [](auto op, Type type) {
      if (type.isInteger(64) && !op.getAlignment())
        op.setAlignment(8);
    };
    module.walk([&](LLVM::LoadOp op) { alignWords(op, op.getType()); });
    module.walk([&](LLVM::StoreOp op) { alignWords(op, op.getValue().getType()); });
    for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
      function.setNoUnwind(true);
      if (function->hasAttr(kPhaseAttrName) || function->hasAttr(kSplitCounterAttrName)) {
        function.setLinkage(LLVM::Linkage::Internal);
        function.setAlwaysInline(true);
      }
    }
  }
};
} // namespace
} // namespace mlir::readkv
