#include "Support/Builder.h"
#include "Support/Legality.h"
#include "Support/Preconditions.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_VERIFYLOWEREDTOTENSORS
#define GEN_PASS_DEF_VERIFYLOWEREDTOSPLITS
#define GEN_PASS_DEF_VERIFYLOWEREDTOLANES
#define GEN_PASS_DEF_VERIFYLOWEREDTOFUNCTIONS
#define GEN_PASS_DEF_VERIFYLOWEREDTOUPSTREAM
#include "readkv/Transforms/Passes.h.inc"

namespace {

template <typename PassBase, Lowering kLowering>
struct LoweringVerifier : PassBase {
  void runOnOperation() override {
    ModuleOp module = this->getOperation();
    if (failed(verifyLowering(module, kLowering)) ||
        (kLowering == Lowering::Splits && failed(requireTiles(module))))
      return this->signalPassFailure();
    this->markAllAnalysesPreserved();
  }
};

struct VerifyLoweredToTensors
    : LoweringVerifier<impl::VerifyLoweredToTensorsBase<VerifyLoweredToTensors>,
                       Lowering::Tensors> {};
struct VerifyLoweredToSplits
    : LoweringVerifier<impl::VerifyLoweredToSplitsBase<VerifyLoweredToSplits>, Lowering::Splits> {};
struct VerifyLoweredToLanes
    : LoweringVerifier<impl::VerifyLoweredToLanesBase<VerifyLoweredToLanes>, Lowering::Lanes> {};
struct VerifyLoweredToFunctions
    : LoweringVerifier<impl::VerifyLoweredToFunctionsBase<VerifyLoweredToFunctions>,
                       Lowering::Functions> {};
struct VerifyLoweredToUpstream
    : LoweringVerifier<impl::VerifyLoweredToUpstreamBase<VerifyLoweredToUpstream>,
                       Lowering::Upstream> {};

} // namespace
} // namespace mlir::readkv
