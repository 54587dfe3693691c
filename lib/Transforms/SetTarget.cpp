#include "Support/Builder.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_SETTARGET
#include "readkv/Transforms/Passes.h.inc"

namespace {
struct SetTarget : impl::SetTargetBase<SetTarget> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const Backend *backend = findBackendOrReport(target, module.getLoc());
    TargetAttr description =
        backend ? backend->describeTarget(module.getLoc(), target, cpu) : nullptr;
    if (!description)
      return signalPassFailure();
    module->setAttr(kTargetAttrName, description);
  }
};
} // namespace
} // namespace mlir::readkv
