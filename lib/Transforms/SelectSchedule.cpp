#include "Support/Builder.h"
#include "Support/Preconditions.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_SELECTSCHEDULE
#include "readkv/Transforms/Passes.h.inc"

static Workload analyzeWorkload(RowsOp rowsOp) {
  Workload work;
  work.isInterleaved = rowsOp.getInterleaved();
  rowsOp.walk([&](Operation *op) {
    if (isa<CodesOp, SlotsOp>(op)) {
      CacheType cache = cast<CodesType>(op->getResult(0).getType()).getCache();
      if (cache.getLayout())
        work.pageTokens = cache.getLayout().getPageTokens();
      work.isUniform = cache.isUniform();
    }
    work.multiplies |= isa<PrefixDotOp, RefineOp>(op);
    auto map = dyn_cast<MapOp>(op);
    work.hasPageTensors |=
        isa<PageBoundsOp, RefineOp, StoreByPageOp>(op) || (map && map.sumsPages());
    work.transcodes |= isa<WriteOp, DecodeOp>(op);
    for (Type type : op->getResultTypes())
      if (spansTokens(type))
        work.tokenWidth =
            std::max(work.tokenWidth, *llvm::max_element(cast<ShapedType>(type).getShape()));
  });
  return work;
}

static LogicalResult applyTuning(RowsOp rowsOp, ScheduleChoices &choices, StringRef tuning) {
  for (StringRef change : llvm::split(tuning, ',')) {
    auto [name, value] = change.split('=');
    auto choice = choices.find(name);
    if (choice == choices.end() || value.getAsInteger(10, choice->second)) {
      auto names = llvm::to_vector(choices.keys());
      llvm::sort(names);
      return rowsOp.emitOpError() << "expects a tuning of NAME=NUMBER, with one of " << names
                                  << ", but got '" << change << "'";
    }
  }
  return success();
}

static LogicalResult setSchedule(RowsOp rowsOp, StringRef tuning) {
  if (rowsOp.getSchedule())
    return success();
  Workload work = analyzeWorkload(rowsOp);
  Builder b(rowsOp);
  ScheduleChoices choices = b.backend->selectSchedule(b.target, work);
  if (work.multiplies && !tuning.empty() && failed(applyTuning(rowsOp, choices, tuning)))
    return failure();
  int tile = work.transcodes ? work.getFieldTokens() : choices["split_tokens"];
  auto schedule = ScheduleAttr::getChecked(
      [&] { return rowsOp.emitOpError(); }, b.getContext(), b.capabilities.laneCount,
      choices["subgroups"], choices["split_tokens"], tile, b.capabilities.stepItems,
      choices["key_run"], choices["value_run"], choices["head_block"], choices["scratch_bytes"],
      choices["lane_elements"], choices["fetch_steps"], choices["launches"],
      choices["resident_threads"], work.isInterleaved ? work.pageTokens : 0);
  if (schedule)
    rowsOp.setScheduleAttr(schedule);
  return success(schedule != nullptr);
}

/// Checks that the schedule suits the ops of `rowsOp`. `requireSchedule` checks it against the
/// target.
static LogicalResult checkWorkload(RowsOp rowsOp) {
  ScheduleAttr schedule = rowsOp.getScheduleAttr();
  Workload work = analyzeWorkload(rowsOp);
  if (rowsOp.getInterleaved() &&
      (rowsOp.getOps<SplitsOp>().empty() || work.transcodes || rowsOp.getFloating()))
    return rowsOp.emitOpError(
        "can be interleaved only with a readkv.splits, and without floating, write or decode");
  if (work.hasPageTensors &&
      (!rowsOp.getInterleaved() || schedule.getSplitTokens() > kMaxSplitPages * work.pageTokens))
    return rowsOp.emitOpError() << "needs interleaved splits of at most " << kMaxSplitPages
                                << " pages for its page tensors";
  if (work.multiplies && work.transcodes)
    return rowsOp.emitOpError("cannot contain both a prefix_dot and a write or decode");
  int tile = work.transcodes ? work.getFieldTokens() : schedule.getSplitTokens();
  int step = work.transcodes ? tile : work.pageTokens;
  if (schedule.getSplitTokens() % step != 0 || schedule.getTileTokens() != tile)
    return rowsOp.emitOpError() << "needs split_tokens in steps of " << step
                                << " and tile_tokens = " << tile << ", but got "
                                << schedule.getSplitTokens() << " and " << schedule.getTileTokens();
  if (int expected = rowsOp.getInterleaved() ? work.pageTokens : 0;
      schedule.getInterleaveTokens() != expected)
    return rowsOp.emitOpError() << "needs interleave_tokens = " << expected << ", but got "
                                << schedule.getInterleaveTokens();
  return success();
}

namespace {
struct SelectSchedule : impl::SelectScheduleBase<SelectSchedule> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requireTarget(module)) ||
        failed(
            walkUntilFailure(module, [&](RowsOp rowsOp) { return setSchedule(rowsOp, tuning); })) ||
        failed(requireSchedule(module)) || failed(walkUntilFailure(module, checkWorkload)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::readkv
