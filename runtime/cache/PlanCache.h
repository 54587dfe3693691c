// The plans of one managed cache, which are created at first use.
#pragma once

#include "plan/Plan.h"

namespace readkv {

/// The plan options that differ between the calls on a cache.
struct PlanVariant {
  uint32_t kernel;
  readkv_dtype dtype = READKV_F32;
  bool rope = false;
  int32_t queryHeads = 0;
  readkv_reader reader = READKV_READER_ADAPTIVE;
  readkv_budget budget = READKV_BUDGET_SPLIT;
  int32_t queryBlock = 1;
  bool mask = false;

  bool operator==(const PlanVariant &) const = default;
};

/// Copies share the plans that exist at that time.
class PlanCache {
public:
  /// `geometry` has the options that PlanVariant does not. `depthRule` may be null.
  const Plan &getPlan(KernelStore &store, const readkv_plan_options &geometry,
                      const PlanVariant &variant, const char *depthRule);

  /// The layout that all plans have, or null if there is no plan.
  const PageLayout *findLayout() const {
    return entries.empty() ? nullptr : &entries.front().plan->getLayout();
  }

  /// See readkv_managed_cache_describe_plans.
  std::string describePlans() const;

private:
  struct Entry {
    PlanVariant variant;
    std::optional<std::string> depthRule;
    std::shared_ptr<const Plan> plan;
    uint64_t lastUse;
  };

  std::vector<Entry> entries;
  uint64_t useCount = 0;
};

} // namespace readkv
