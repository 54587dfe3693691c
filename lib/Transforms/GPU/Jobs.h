#ifndef READKV_TRANSFORMS_GPU_JOBS_H
#define READKV_TRANSFORMS_GPU_JOBS_H

#include "Support/Rewrite.h"

namespace mlir::readkv {

/// Moves the body of `op` to the insertion point, to run the jobs of the subgroup that starts with
/// `firstJob`, which is less than the number of subgroups.
inline void inlineSubgroupJobs(Builder &b, SubgroupForOp op, Val firstJob) {
  int subgroups = b.schedule.getSubgroups();
  Val count = b(op.getCount());
  auto run = [&](Val job) { inlineJob(b, op, job); };
  int64_t constantCount = getConstantIntValue(count).value_or(subgroups + 1);
  if (constantCount == subgroups)
    run(firstJob);
  else if (constantCount < subgroups)
    b.createIf(firstJob < count, [&] { run(firstJob); });
  else
    b.createFor(firstJob, count, subgroups, run);
}

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_GPU_JOBS_H
