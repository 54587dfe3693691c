#include "cache/PlanCache.h"

#include "support/Error.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace readkv {

const Plan &PlanCache::getPlan(KernelStore &store, const readkv_plan_options &geometry,
                               const PlanVariant &variant, const char *depthRule) {
  for (Entry &entry : entries) {
    if (entry.variant == variant && (depthRule ? entry.depthRule == depthRule : !entry.depthRule)) {
      entry.lastUse = ++useCount;
      return *entry.plan;
    }
  }
  readkv_plan_options options = geometry;
  options.kernels = variant.kernel;
  options.dtype = variant.dtype;
  options.rope = variant.rope;
  options.q_heads = variant.queryHeads;
  options.reader = variant.reader;
  options.budget = variant.budget;
  options.query_block = variant.queryBlock;
  options.mask = variant.mask;
  options.depth_rule = depthRule;
  const auto plan = std::make_shared<const Plan>(store, options);
  // READKV_CPU or READKV_KERNEL_DIR may have changed since the first plan.
  if (const PageLayout *layout = findLayout(); layout && layout->id != plan->getLayout().id)
    fail(READKV_UNAVAILABLE, "a new kernel has the page layout {}, but the cache has {}",
         plan->getLayout().id, layout->id);
  entries.push_back({variant, depthRule ? std::optional<std::string>(depthRule) : std::nullopt,
                     plan, ++useCount});
  return *plan;
}

std::string PlanCache::describePlans() const {
  std::vector<Entry> sorted = entries;
  std::ranges::sort(sorted, {}, &Entry::lastUse);
  nlohmann::json descriptions = nlohmann::json::array();
  for (const Entry &entry : sorted) {
    nlohmann::json description = nlohmann::json::parse(entry.plan->getDescription());
    description["options"] = {{"reader", entry.variant.reader},
                              {"budget", entry.variant.budget},
                              {"query_block", entry.variant.queryBlock}};
    descriptions.push_back(std::move(description));
  }
  return descriptions.dump();
}

} // namespace readkv
