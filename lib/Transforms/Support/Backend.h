// The interface between the shared passes and a family of targets. Each family implements it in its
// own directory, and is registered in Backends.cpp.
#ifndef READKV_TRANSFORMS_SUPPORT_BACKEND_H
#define READKV_TRANSFORMS_SUPPORT_BACKEND_H

#include "mlir/Pass/PassManager.h"
#include "readkv/Dialect/ReadKV.h"
#include "llvm/Support/JSON.h"
#include "llvm/TargetParser/Triple.h"

namespace mlir::readkv {

class Builder;
class DepthList;
struct DepthListSpec;

/// The properties of a target that the shared passes query.
struct Capabilities {
  int laneCount;        ///< The schedule's `lanes`.
  int stepItems;        ///< The schedule's `step_items`.
  int accumulatorCount; ///< The number of vectors that a matrix product keeps in registers.
  int projectionRows;   ///< The number of tokens that it multiplies at a time.
  int maxWideNormRows;  ///< A norm over more rows uses narrow vectors, to avoid spills.

  /// Each lane is a thread with scalar registers, so a gather costs no more than a vector load.
  bool hasIndependentLanes;
  /// Scratch memory has 32 banks of 4 bytes, whose conflicts must be avoided.
  bool hasBankedScratch;
  bool hasMaxNumber;     ///< `arith.maxnumf` is one instruction.
  bool hasFastLog2;      ///< `math.log2` is one instruction.
  bool hasBitSelect;     ///< `readkv.select_bits` is one instruction.
  bool hasByteDot;       ///< One instruction accumulates four byte products in 32 bits.
  bool hasSignedByteDot; ///< Both operands of that instruction may be signed.

  /// Execution is in order, so loops are unrolled to keep several loads in flight.
  bool batchesLoads;
  /// A phase starts with a `readkv.prefetch` of the matrices that it multiplies by.
  bool prefetchesMatrices;
  /// A `coarse` softmax stores 16-bit exponentials in the workspace.
  bool narrowsProbabilities;
  /// The entry points need a function that only counts a work item's splits.
  bool needsSplitCounter;
};

/// The properties of a `readkv.rows` that its schedule depends on.
struct Workload {
  /// The tokens in one field of a key's digit, which `write` and `decode` process at a time.
  int getFieldTokens() const { return pageTokens / (isUniform ? 4 : 8); }
  /// The longest split whose tiles have at most `tileElements` elements.
  int getMaxSplitTokens(int tileElements) const {
    constexpr int kMaxSplitTokens = 1024;
    return std::clamp<int>(llvm::bit_floor<uint64_t>(tileElements / tokenWidth), pageTokens,
                           kMaxSplitTokens);
  }

  int pageTokens = 256;
  int64_t tokenWidth = 1; ///< The maximum number of elements per token in any tensor.
  bool isInterleaved = false, isUniform = false, hasPageTensors = false;
  bool multiplies = false; ///< Whether it contains a `prefix_dot` or `refine`.
  bool transcodes = false; ///< Whether it contains a `write` or `decode`.
};

/// The tunable fields of a `ScheduleAttr`, by name.
using ScheduleChoices = llvm::StringMap<int>;

/// The arguments of an `llvm::TargetMachine`.
struct MachineDescription {
  llvm::Triple triple;
  std::string cpu, features;
  std::string tuneCPU; ///< Empty to tune for `cpu`.
};

class Backend {
public:
  virtual ~Backend() = default;

  /// The values of `--readkv-set-target=target=` that select this backend.
  virtual ArrayRef<StringRef> getChips() const = 0;
  /// Returns null after reporting an error at `location`.
  virtual TargetAttr describeTarget(Location location, StringRef chip, StringRef cpu) const = 0;
  virtual Capabilities getCapabilities(TargetAttr target) const = 0;

  virtual LayoutAttr selectLloydLayout(TargetAttr target, CacheType cache) const = 0;
  virtual ScheduleChoices selectSchedule(TargetAttr target, const Workload &work) const = 0;
  /// Checks the limits that only this backend has on the schedule of `rowsOp`.
  virtual LogicalResult verifySchedule(RowsOp rowsOp) const = 0;
  virtual std::unique_ptr<DepthList> createDepthList(Builder &b,
                                                     const DepthListSpec &spec) const = 0;

  /// Adds the passes that expand `refine`, and `prefix_dot` on the uniform code.
  virtual void addUniformDotPasses(OpPassManager &passes) const = 0;
  /// Adds the passes that lower `stream` and `multiply_run`.
  virtual void addStreamPasses(OpPassManager &passes) const = 0;
  /// Adds any passes that run on `readkv.phase` ops, before memory is planned.
  virtual void addPhasePasses(OpPassManager & /*passes*/) const {}
  /// Adds the passes that lower `subgroup_for` and the primitives, and build the entry points.
  virtual void addLoweringPasses(OpPassManager &passes) const = 0;

  /// Adds the dialects that remain beside the LLVM dialect, with their translations to LLVM IR.
  virtual void registerDialects(DialectRegistry & /*registry*/) const {}
  /// Registers LLVM's code generator. Only `initializeLLVMTargets` calls it.
  virtual void initializeLLVMTarget() const = 0;
  /// Sets any global options of that code generator, and describes the machine for `target`.
  virtual MachineDescription prepareCodeGen(TargetAttr target) const = 0;
  /// Whether kernels are linked into an image that the runtime calls. Others are assembly text.
  virtual bool isHost() const { return false; }
  /// Adds the backend's keys to the launch data of docs/kernel-abi.md.
  virtual void addLaunchFields(llvm::json::Object &data, TargetAttr target,
                               LaunchAttr launch) const = 0;
};

ArrayRef<const Backend *> getBackends();
/// Initializes the LLVM targets of all backends, once: LLVM's registry is not thread-safe.
void initializeLLVMTargets();
/// Null if no backend has `chip`.
const Backend *findBackend(StringRef chip);
/// The same, but reports an error at `location` before it returns null.
const Backend *findBackendOrReport(StringRef chip, Location location);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_BACKEND_H
