#include "plan/Merge.h"

namespace readkv {

size_t MergeKernel::computeWorkspaceSize(const CallSize &size) const {
  Arguments arguments(kernel->getLaunchData());
  arguments.setSizes(output, {size.batch, plan.q_heads, size.tokens, plan.value_dim});
  return kernel->computeWorkspaceSize(arguments, getPlanBounds());
}

void MergeKernel::run(const readkv_attention &firstPart, const readkv_attention &secondPart,
                      const readkv_attention &merged, const readkv_execution &execution) const {
  Arguments arguments(kernel->getLaunchData());
  arguments.setArray(first, firstPart.output, {kAny, plan.q_heads, kAny, plan.value_dim});
  const int64_t batch = firstPart.output.sizes[0];
  const int64_t tokens = getTokenCount(first, firstPart.output);
  const Arguments::Sizes outputShape{batch, plan.q_heads, tokens, plan.value_dim};
  const Arguments::Sizes lseShape{batch, plan.q_heads, tokens};
  arguments.setArray(firstLse, firstPart.lse, lseShape);
  arguments.setArray(second, secondPart.output, outputShape);
  arguments.setArray(secondLse, secondPart.lse, lseShape);
  arguments.setOutput(output, merged.output, outputShape);
  if (isPresent(merged.lse))
    arguments.setOutput(lse, merged.lse, lseShape);
  kernel->launch(arguments, getPlanBounds(), execution);
}

} // namespace readkv
