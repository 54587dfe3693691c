#include "GPU/GPUBackend.h"

#include "GPU/Warp.h"
#include "GPU/WarpDepthList.h"

#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

namespace mlir::readkv {

/// The shared memory that every supported chip allows one block to use.
static constexpr int kMaxBlockSharedBytes = 99 << 10;

/// The shared memory of one SM.
static int getSharedBytes(TargetAttr target) {
  return StringSwitch<int>(target.getChip())
             .Case("sm_80", 164)
             .Cases({"sm_90", "sm_100"}, 228)
             .Default(100)
         << 10;
}

bool hasLargeSharedMemory(TargetAttr target) { return getSharedBytes(target) > 128 << 10; }

bool overlapsLaunches(TargetAttr target) {
  return llvm::is_contained({"sm_90", "sm_100", "sm_120"}, target.getChip());
}

namespace {

class GPUBackend : public Backend {
public:
  ArrayRef<StringRef> getChips() const override {
    static constexpr StringRef kChips[] = {"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"};
    return kChips;
  }

  TargetAttr describeTarget(Location location, StringRef chip, StringRef /*cpu*/) const override {
    return TargetAttr::get(location.getContext(), chip, "", "");
  }

  Capabilities getCapabilities(TargetAttr /*target*/) const override {
    return {.laneCount = kWarpSize,
            .stepItems = 16, // The items in an MMA.
            .accumulatorCount = 16,
            .projectionRows = 4,
            .maxWideNormRows = 16,
            .hasIndependentLanes = true,
            .hasBankedScratch = true,
            .hasMaxNumber = true,
            .hasFastLog2 = true,
            .hasBitSelect = true,
            .hasByteDot = true,
            .hasSignedByteDot = true,
            .batchesLoads = true,
            .prefetchesMatrices = true,
            .narrowsProbabilities = true,
            .needsSplitCounter = true};
  }

  /// A plane of keys, and a digit of values, fill a sector.
  LayoutAttr selectLloydLayout(TargetAttr target, CacheType cache) const override {
    constexpr int kSectorBits = 256;
    int digit = std::clamp<int>(llvm::bit_floor<unsigned>(kSectorBits / cache.getValueDim()), 1, 4);
    return LayoutAttr::get(target.getContext(), kSectorBits, digit, /*itemMajor=*/true,
                           /*blocks=*/1,
                           /*swizzle=*/1);
  }

  ScheduleChoices selectSchedule(TargetAttr target, const Workload &work) const override {
    // One run covers the list, since float16 weights and int32 sums have enough range.
    ScheduleChoices choices{
        {"subgroups", 4},
        {"split_tokens", work.transcodes ? work.getFieldTokens() : work.getMaxSplitTokens(4096)},
        {"key_run", 1024},
        {"value_run", 2048},
        {"head_block", work.tokenWidth <= 4 ? 4 : 8},
        {"scratch_bytes", kMaxBlockSharedBytes},
        {"lane_elements", 4},
        {"fetch_steps", 5},
        {"launches", 3},
        {"resident_threads", work.tokenWidth <= 4 ? 384 : 256}};
    if (!work.isUniform || !work.multiplies)
      return choices;
    // A block keeps two float32 tiles in shared memory, and each thread 8 sums for each head.
    bool isLarge = hasLargeSharedMemory(target);
    int headBlock = std::min<int>(llvm::alignTo(work.tokenWidth, 4), 16);
    choices["split_tokens"] = work.getMaxSplitTokens(isLarge ? 8192 : 4096);
    choices["head_block"] = headBlock;
    // With a fourth step, two blocks of 16 heads would exceed 100 KiB of shared memory.
    choices["fetch_steps"] = isLarge || headBlock < 16 ? 4 : 3;
    // Four blocks need 200 KiB, and only a one-pass kernel with 4 heads fits their 128 registers.
    bool fitsFourBlocks =
        getSharedBytes(target) > 200 << 10 && headBlock <= 4 && work.isInterleaved;
    choices["resident_threads"] = fitsFourBlocks ? 512 : isLarge && headBlock <= 8 ? 384 : 256;
    return choices;
  }

  LogicalResult verifySchedule(RowsOp rowsOp) const override {
    ScheduleAttr schedule = rowsOp.getScheduleAttr();
    if (schedule.getHeadBlock() % 4 != 0)
      return rowsOp.emitOpError() << "needs head_block in steps of 4 on a GPU, but got "
                                  << schedule.getHeadBlock();
    if (schedule.getScratchBytes() > kMaxBlockSharedBytes)
      return rowsOp.emitOpError() << "needs scratch_bytes of at most " << kMaxBlockSharedBytes
                                  << " on a GPU, but got " << schedule.getScratchBytes();
    return success();
  }

  std::unique_ptr<DepthList> createDepthList(Builder &b, const DepthListSpec &spec) const override {
    return std::make_unique<WarpDepthList>(b, spec);
  }

  void addUniformDotPasses(OpPassManager &passes) const override {
    passes.addPass(createExpandDigitDots());
    passes.addPass(createExpandDigitLists());
    passes.addPass(createMapDigitsToGPU());
  }

  void addStreamPasses(OpPassManager &passes) const override {
    passes.addPass(createMapDotsToGPU());
  }

  void addPhasePasses(OpPassManager &passes) const override {
    passes.addPass(createPromoteWorkspace());
    passes.addPass(createMergeJobs());
  }

  void addLoweringPasses(OpPassManager &passes) const override {
    passes.addPass(createDistributeToWarps());
    passes.addPass(createLowerGPUPrimitives());
    passes.addPass(createBuildGPUEntries());
  }

  void registerDialects(DialectRegistry &registry) const override {
    registerNVVMDialectTranslation(registry);
  }

  void initializeLLVMTarget() const override {
    for (auto *initialize : {LLVMInitializeNVPTXTargetInfo, LLVMInitializeNVPTXTarget,
                             LLVMInitializeNVPTXTargetMC, LLVMInitializeNVPTXAsmPrinter})
      initialize();
  }

  MachineDescription prepareCodeGen(TargetAttr target) const override {
    // 32-bit shared memory addresses. Only the compiler library generates code, and its copy of
    // LLVM is private, so it may set global options.
    static std::once_flag once;
    std::call_once(once, [] {
      llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr")->addOccurrence(0, "", "true");
    });
    return {llvm::Triple("nvptx64-nvidia-cuda"), target.getChip().str(), "", ""};
  }

  void addLaunchFields(llvm::json::Object &data, TargetAttr target,
                       LaunchAttr launch) const override {
    ScheduleAttr schedule = launch.getSchedule();
    data["threads"] = schedule.getLanes() * schedule.getSubgroups();
    data["resident_threads"] = schedule.getResidentThreads();
    data["overlaps"] = overlapsLaunches(target);
    data["persistent"] = schedule.isInterleaved();
    if (!schedule.isInterleaved())
      data["index_symbol"] = launch.getName().str() + "_index";
  }
};

} // namespace

const Backend &getGPUBackend() {
  // Never destroyed, since other threads may still compile while the process exits.
  static const Backend *backend = new GPUBackend;
  return *backend;
}

} // namespace mlir::readkv
