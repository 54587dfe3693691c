#include "GPU/GPUBackend.h"
#include "GPU/Jobs.h"
#include "Support/Footprint.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_MERGEJOBS
#include "readkv/Transforms/Passes.h.inc"

namespace {

using Footprints = DenseMap<Operation *, Footprint>;
/// The loops that run together, by the first of them.
using LoopGroups = llvm::MapVector<Operation *, SmallVector<SubgroupForOp>>;

} // namespace

/// The size of the buffers that no op before `loop` writes.
static int64_t countNewBytes(SubgroupForOp loop, const Footprints &footprints) {
  DenseSet<Value> written = footprints.at(loop).writes;
  for (Operation *op = loop->getPrevNode(); op; op = op->getPrevNode())
    llvm::set_subtract(written, footprints.at(op).writes);
  int64_t bytes = 0;
  for (Value allocation : written)
    if (auto buffer = allocation.getDefiningOp<BufferOp>())
      bytes += buffer.getByteSize();
  return bytes;
}

/// Moves `loop` to the end of the earliest group that it can join, and the scalars that it needs
/// before that group. Returns false if there is no such group.
static bool joinEarlierGroup(SubgroupForOp loop, const Footprints &footprints, LoopGroups &groups) {
  Footprint footprint = footprints.at(loop);
  SetVector<Value> inputs = collectInputs(loop);
  SmallVector<Operation *> producers;
  Operation *leader = nullptr;
  size_t movedCount = 0;
  for (Operation *op = loop->getPrevNode(); op; op = op->getPrevNode()) {
    if (footprint.conflictsWith(footprints.at(op)))
      break;
    if (llvm::any_of(op->getResults(), [&](Value result) { return inputs.contains(result); })) {
      if (!footprints.at(op).writes.empty())
        break;
      producers.push_back(op);
      inputs.insert_range(collectInputs(op));
      footprint.add(footprints.at(op));
    } else if (groups.contains(op)) {
      leader = op, movedCount = producers.size();
    }
  }
  if (!leader)
    return false;
  for (Operation *producer : llvm::reverse(ArrayRef(producers).take_front(movedCount)))
    producer->moveBefore(leader);
  loop->moveAfter(groups[leader].back());
  groups[leader].push_back(loop);
  return true;
}

static void mergeLoops(ArrayRef<SubgroupForOp> loops) {
  Builder b(loops.front());
  int subgroups = b.schedule.getSubgroups();
  b.createSubgroupFor(subgroups, [&](Val subgroup) {
    int64_t usedCount = 0;
    for (SubgroupForOp loop : loops) {
      inlineSubgroupJobs(b, loop, (subgroup + (subgroups - usedCount % subgroups)) % subgroups);
      usedCount += getConstantIntValue(loop.getCount()).value_or(0);
    }
  });
  for (SubgroupForOp loop : loops)
    loop.erase();
}

/// Whether `phase` writes memory that a scalar op reads earlier, outside the jobs. Every
/// subgroup repeats such a read, so it needs the barriers between it and the write.
static bool overwritesScalarInput(PhaseOp phase, const Footprints &footprints) {
  DenseSet<Value> scalarReads;
  for (Operation &op : *phase.getBody()) {
    const Footprint &footprint = footprints.at(&op);
    auto loop = dyn_cast<SubgroupForOp>(op);
    // A copy declares writes to both buffers, but only fills one that the phase has not read.
    bool isCopy = loop && !loop.getOps<CopyOp>().empty();
    if (!isCopy && llvm::set_intersects(footprint.writes, scalarReads))
      return true;
    if (!loop && footprint.writes.empty())
      scalarReads.insert_range(footprint.reads);
  }
  return false;
}

static void mergePhaseJobs(Builder &b, PhaseOp phase) {
  // The scratch memory that a loop may occupy earlier than it otherwise would.
  int64_t maxHoistedBytes = hasLargeSharedMemory(b.target) ? 4096 : 512;
  Footprints footprints;
  for (Operation &op : *phase.getBody())
    footprints[&op] = computeFootprint(&op);
  if (overwritesScalarInput(phase, footprints))
    return;
  LoopGroups groups;
  for (SubgroupForOp loop : llvm::to_vector(phase.getOps<SubgroupForOp>()))
    if (countNewBytes(loop, footprints) > maxHoistedBytes ||
        !joinEarlierGroup(loop, footprints, groups))
      groups[loop].push_back(loop);
  for (auto &[leader, loops] : groups)
    if (loops.size() > 1)
      mergeLoops(loops);
}

namespace {
struct MergeJobs : impl::MergeJobsBase<MergeJobs> {
  void runOnOperation() override {
    if (failed(requirePhases(getOperation())) ||
        failed(requireBackend(getOperation(), getGPUBackend())))
      return signalPassFailure();
    rewriteEach(getOperation(), mergePhaseJobs);
  }
};
} // namespace
} // namespace mlir::readkv
