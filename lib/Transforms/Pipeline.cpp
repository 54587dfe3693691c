#include "Support/Builder.h"

#include "mlir/Transforms/Passes.h"

namespace mlir::readkv {

namespace {
#define GEN_PASS_REGISTRATION
#include "readkv/Transforms/Passes.h.inc"

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target", llvm::cl::desc("host, or a GPU such as sm_90"),
                             llvm::cl::init("host")};
  Option<std::string> cpu{*this, "cpu", llvm::cl::desc("For the host, an LLVM CPU name")};
  Option<std::string> tuning{*this, "tuning", llvm::cl::desc("As for --readkv-select-schedule")};
};
} // namespace

static void addAlgorithmPasses(OpPassManager &passes, const SelectScheduleOptions &schedule) {
  passes.addPass(createVerifyKernel());
  passes.addPass(createDecompose());
  passes.addPass(createVerifyLoweredToTensors());
  passes.addPass(createSpecializeLayout());
  passes.addPass(createSelectSchedule(schedule));
  passes.addPass(createTileTokens());
  passes.addPass(createFuseSplits());
  passes.addPass(createFuseMaps());
  passes.addPass(createVerifyLoweredToSplits());
}

static void addLanePasses(OpPassManager &passes, const Backend &backend) {
  passes.addPass(createExpandMaps());
  passes.addPass(createExpandMerges());
  passes.addPass(createExpandArrays());
  passes.addPass(createExpandProjections());
  passes.addPass(createExpandExactAllocation());
  passes.addPass(createExpandBinnedAllocation());
  passes.addPass(createExpandCodes());
  passes.addPass(createExpandPages());
  passes.addPass(createExpandTokenDots());
  backend.addUniformDotPasses(passes);
  passes.addPass(createExpandPrefixDot());
  passes.addPass(createExpandDepthLists());
  passes.addPass(createExpandPackRuns());
  backend.addStreamPasses(passes);
  passes.addPass(createExpandCodeFields());
}

static void addLaunchPasses(OpPassManager &passes, const Backend &backend) {
  passes.addPass(createBufferizeSplits());
  passes.addPass(createVerifyLoweredToLanes());
  passes.addPass(createCSEPass());
  passes.addPass(createFormPhases());
  backend.addPhasePasses(passes);
  passes.addPass(createPlanMemory());
  passes.addPass(createDescribeLaunch());
  passes.addPass(createOutlinePhases());
  passes.addPass(createVerifyLoweredToFunctions());
}

static void addLoweringPasses(OpPassManager &passes, const Backend &backend) {
  backend.addLoweringPasses(passes);
  passes.addPass(createVerifyLoweredToUpstream());
  passes.addPass(createCSEPass());
  passes.addPass(createLowerToLLVM());
}

void buildPipeline(OpPassManager &passes, const SetTargetOptions &device,
                   const SelectScheduleOptions &schedule) {
  passes.addPass(createSetTarget(device));
  const Backend *backend = findBackend(device.target);
  if (!backend) // readkv-set-target reports the error.
    return;
  addAlgorithmPasses(passes, schedule);
  addLanePasses(passes, *backend);
  addLaunchPasses(passes, *backend);
  addLoweringPasses(passes, *backend);
}

void registerPasses() {
  registerReadKVPasses();
  PassPipelineRegistration<PipelineOptions>(
      "readkv-pipeline", "Lowers a ReadKV kernel to the LLVM dialect",
      [](OpPassManager &passes, const PipelineOptions &options) {
        buildPipeline(passes, {options.target, options.cpu}, {options.tuning});
      });
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<ReadKVDialect, arith::ArithDialect, cf::ControlFlowDialect, func::FuncDialect,
                  LLVM::LLVMDialect, math::MathDialect, memref::MemRefDialect, scf::SCFDialect,
                  ub::UBDialect, vector::VectorDialect>();
  for (const Backend *backend : getBackends())
    backend->registerDialects(registry);
}

} // namespace mlir::readkv
