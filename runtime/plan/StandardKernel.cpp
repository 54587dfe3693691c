#include "plan/StandardKernel.h"

#include "support/Error.h"

#include <algorithm>

namespace readkv {

int64_t getTokenCount(const Parameter &parameter, const readkv_array &array) {
  const int64_t tokens = array.sizes[2];
  require(tokens <= READKV_MAX_TOKENS, "{} may hold at most {} tokens per sequence, but holds {}",
          parameter.name, READKV_MAX_TOKENS, tokens);
  return tokens;
}

void requireCapacity(std::string_view name, const readkv_array &array, int dimension,
                     int64_t minSize) {
  if (!isPresent(array))
    return;
  require(array.rank > dimension, "{} must have more than {} dimensions, but has {}", name,
          dimension, array.rank);
  require(array.sizes[dimension] >= minSize, "dimension {} of {} must be at least {}, but is {}",
          dimension, name, minSize, array.sizes[dimension]);
}

void requireIffOption(std::string_view name, const readkv_array &array, std::string_view option,
                      bool hasOption) {
  require(isPresent(array) == hasOption,
          "{} must be {}, because the plan was created {} the option {}", name,
          hasOption ? "present" : "omitted", hasOption ? "with" : "without", option);
}

const Parameter &StandardKernel::getParameter(std::string_view name) const {
  const LaunchData &launch = kernel->getLaunchData();
  const auto found = std::ranges::find(launch.parameters, name, &Parameter::name);
  if (found == launch.parameters.end())
    fail(READKV_INTERNAL_ERROR, "the kernel {} has no parameter {}", launch.name, name);
  return *found;
}

void CacheKernel::setPagePool(Arguments &arguments, const Call &call) const {
  call.profile.checkCompatibility(kernel->getDevice(), plan);
  arguments.setArray(keyMean, call.profile.key.mean);
  arguments.setArray(valueMean, call.profile.value.mean);
  arguments.setArray(pages, call.cache.pages);
}

int64_t CacheKernel::setSequences(Arguments &arguments, const readkv_cache &cache) const {
  arguments.setArray(pageTable, cache.page_table);
  const int64_t sequenceCount = cache.page_table.sizes[0];
  arguments.setArray(lengths, cache.lengths, {sequenceCount});
  if (isPresent(cache.starts))
    arguments.setArray(starts, cache.starts, {sequenceCount});
  requireRange("the batch size", sequenceCount, 0, READKV_MAX_ROWS);
  requireRange("the width of page_table", cache.page_table.sizes[1], 1,
               getLayout().getMaxTableWidth());
  return sequenceCount;
}

Arguments CacheKernel::createShapeArguments(const CallSize &size, int64_t heads,
                                            const Parameter &keyParameter,
                                            const Parameter &valueParameter) const {
  requireRange("table_width", size.tableWidth, 1, getLayout().getMaxTableWidth());
  Arguments arguments(kernel->getLaunchData());
  arguments.setSizes(pageTable, {size.batch, size.tableWidth});
  arguments.setSizes(lengths, {size.batch});
  arguments.setSizes(keyParameter, {size.batch, heads, size.tokens, plan.key_dim});
  arguments.setSizes(valueParameter, {size.batch, heads, size.tokens, plan.value_dim});
  return arguments;
}

} // namespace readkv
