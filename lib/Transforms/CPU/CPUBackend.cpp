#include "CPU/CPUBackend.h"

#include "CPU/GroupUnpacker.h"
#include "CPU/PrefetchedDepthList.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

namespace mlir::readkv {
namespace {

class CPUBackend : public Backend {
public:
  ArrayRef<StringRef> getChips() const override {
    static constexpr StringRef kChips[] = {"host"};
    return kChips;
  }

  TargetAttr describeTarget(Location location, StringRef chip, StringRef cpu) const override {
    if (const char *fromEnvironment = std::getenv("READKV_CPU"); cpu.empty() && fromEnvironment)
      cpu = fromEnvironment;
    bool isThisMachine = cpu.empty();
    if (isThisMachine)
      cpu = llvm::sys::getHostCPUName();
    if (std::optional<std::string> features = findFeatures(cpu, isThisMachine))
      return TargetAttr::get(location.getContext(), chip, cpu, *features);
    emitError(location) << "expected LLVM's name for a 64-bit CPU, such as haswell, but got '"
                        << cpu << "'";
    return nullptr;
  }

  Capabilities getCapabilities(TargetAttr target) const override {
    bool hasByteDot = target.hasFeature("dotprod") || target.hasFeature("avxvnni") ||
                      (target.hasFeature("avx512vnni") && target.hasFeature("avx512vl"));
    return {.laneCount = 4 * countVectorBlocks(target),
            .stepItems = 4, // The bytes in a word of a dot product.
            .accumulatorCount = hasManyRegisters(target) ? 24 : 12,
            .projectionRows = 6,
            .maxWideNormRows = 4,
            .hasIndependentLanes = false,
            .hasBankedScratch = false,
            .hasMaxNumber = false,
            .hasFastLog2 = false,
            .hasBitSelect = target.hasFeature("avx512f") || isAArch64(target),
            .hasByteDot = hasByteDot,
            .hasSignedByteDot = hasByteDot && isAArch64(target),
            .batchesLoads = false,
            .prefetchesMatrices = false,
            .narrowsProbabilities = false,
            .needsSplitCounter = false};
  }

  /// A plane of keys fills a cache line. Value nibbles need no transpose, which saves more time
  /// than loading their unused bits costs.
  LayoutAttr selectLloydLayout(TargetAttr target, CacheType /*cache*/) const override {
    return LayoutAttr::get(target.getContext(), 8 * kLineBytes, /*valueDigit=*/4,
                           /*itemMajor=*/false, countVectorBlocks(target),
                           /*swizzle=*/hasFullAVX512(target) ? 8 : 4);
  }

  ScheduleChoices selectSchedule(TargetAttr target, const Workload &work) const override {
    // A run's planes, or its buffered centroids, must fit the L1 cache.
    bool isDirect = multipliesDirectly(target, work.tokenWidth, work.isUniform);
    return {{"subgroups", 1},
            // A split that writes owns its page, so that it needs no atomic operations.
            {"split_tokens", work.transcodes ? work.pageTokens : work.getMaxSplitTokens(16384)},
            {"key_run", work.isUniform          ? 160
                        : isDirect              ? 144
                        : hasFullAVX512(target) ? 48
                                                : 64},
            {"value_run", work.isUniform ? 128
                          : isDirect     ? 96
                                         : 64},
            {"head_block", kMaxGroupSize},
            {"scratch_bytes", kMaxScratchBytes},
            {"lane_elements", 2},
            {"fetch_steps", 4},
            {"launches", 3},
            {"resident_threads", 256}};
  }

  LogicalResult verifySchedule(RowsOp rowsOp) const override {
    ScheduleAttr schedule = rowsOp.getScheduleAttr();
    if (schedule.getSubgroups() != 1)
      return rowsOp.emitOpError() << "needs subgroups = 1 on a CPU, but got "
                                  << schedule.getSubgroups();
    // Longer runs would leave 16-bit weights too few bits.
    constexpr int kMaxRun = 256;
    if (std::max(schedule.getKeyRun(), schedule.getValueRun()) > kMaxRun)
      return rowsOp.emitOpError() << "needs key_run and value_run <= " << kMaxRun
                                  << " on a CPU, but got " << schedule.getKeyRun() << " and "
                                  << schedule.getValueRun();
    return success();
  }

  std::unique_ptr<DepthList> createDepthList(Builder &b, const DepthListSpec &spec) const override {
    return std::make_unique<PrefetchedDepthList>(b, spec);
  }

  void addUniformDotPasses(OpPassManager &passes) const override {
    passes.addPass(createExpandCPUUniformDots());
  }

  void addStreamPasses(OpPassManager &passes) const override {
    passes.addPass(createMapDotsToCPU());
  }

  void addLoweringPasses(OpPassManager &passes) const override {
    passes.addPass(createLowerCPUPrimitives());
    passes.addPass(createExpandCPUMath());
    passes.addPass(createBuildCPUEntries());
  }

  void initializeLLVMTarget() const override {
    for (auto *initialize :
         {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC,
          LLVMInitializeX86AsmPrinter, LLVMInitializeAArch64TargetInfo, LLVMInitializeAArch64Target,
          LLVMInitializeAArch64TargetMC, LLVMInitializeAArch64AsmPrinter})
      initialize();
  }

  MachineDescription prepareCodeGen(TargetAttr target) const override {
    // The CPU's name is only used for tuning, so that the code needs exactly the listed features.
    const char *baseline = isAArch64(target)             ? "generic"
                           : target.hasFeature("sse4.2") ? "x86-64-v2"
                                                         : "x86-64";
    // Even on AMD's CPUs, gather instructions are faster than LLVM's scalarization.
    const char *gather = target.hasFeature("avx2") ? ",+fast-gather" : "";
    return {getHostTriple(isAArch64(target)), baseline, (target.getFeatures() + gather).str(),
            target.getCpu().str()};
  }

  bool isHost() const override { return true; }

  void addLaunchFields(llvm::json::Object &data, TargetAttr target,
                       LaunchAttr /*launch*/) const override {
    llvm::json::Array features;
    for (StringRef feature : llvm::split(target.getFeatures(), ','))
      if (feature.consume_front("+"))
        features.push_back(feature.str());
    data["threads"] = 1;
    data["cpu"] = target.getCpu().str();
    data["features"] = std::move(features);
  }

private:
  /// The number of 128-bit blocks in a vector register.
  static int countVectorBlocks(TargetAttr target) {
    return hasFullAVX512(target) ? 4 : target.hasFeature("avx2") ? 2 : 1;
  }
};

} // namespace

const Backend &getCPUBackend() {
  // Never destroyed, since other threads may still compile while the process exits.
  static const Backend *backend = new CPUBackend;
  return *backend;
}

} // namespace mlir::readkv
