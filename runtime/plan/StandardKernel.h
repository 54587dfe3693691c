// The base classes of a plan's kernels. Each looks up its parameters once, in its constructor.
#pragma once

#include "kernel/Kernel.h"
#include "plan/Profile.h"

namespace readkv {

/// The sizes of a call that determine its workspace.
struct CallSize {
  int64_t batch;
  int64_t tokens;
  int64_t tableWidth;
};

/// The arguments that all calls on a cache have.
struct Call {
  const readkv_cache &cache;
  const Profile &profile;
  const readkv_execution &execution;
};

inline bool isPresent(const readkv_array &array) { return array.data || array.rank != 0; }

/// The tokens of a [batch, heads, tokens, dim] array. Rejects more than READKV_MAX_TOKENS.
int64_t getTokenCount(const Parameter &parameter, const readkv_array &array);

/// Unless `array` is omitted, requires its `dimension` to exist and be at least `minSize`.
void requireCapacity(std::string_view name, const readkv_array &array, int dimension,
                     int64_t minSize);

/// Requires `array` to be present if and only if the plan has `option`.
void requireIffOption(std::string_view name, const readkv_array &array, std::string_view option,
                      bool hasOption);

class StandardKernel {
public:
  StandardKernel(std::shared_ptr<const Kernel> kernel, const readkv_plan_options &plan)
      : kernel(std::move(kernel)), plan(plan) {}

protected:
  const Parameter &getParameter(std::string_view name) const;
  /// Null unless this variant of the kernel has it.
  const Parameter *getParameterIf(bool present, std::string_view name) const {
    return present ? &getParameter(name) : nullptr;
  }
  Bounds getPlanBounds() const { return {.workspaceLimit = plan.workspace_limit}; }
  bool isOnHost() const { return kernel->getDevice().isHost(); }

  std::shared_ptr<const Kernel> kernel;
  readkv_plan_options plan;
};

class CacheKernel : public StandardKernel {
public:
  using StandardKernel::StandardKernel;

protected:
  const PageLayout &getLayout() const { return kernel->getLaunchData().getPageLayout(); }
  /// Checks and sets the pages and the profile's means.
  void setPagePool(Arguments &arguments, const Call &call) const;
  /// Checks and sets the page table, lengths and starts. Returns the batch size.
  int64_t setSequences(Arguments &arguments, const readkv_cache &cache) const;
  /// Arguments with sizes only, for a kernel with two arrays of [batch, heads, tokens, dim].
  Arguments createShapeArguments(const CallSize &size, int64_t heads, const Parameter &keyParameter,
                                 const Parameter &valueParameter) const;

private:
  const Parameter &pages = getParameter("pages");
  const Parameter &pageTable = getParameter("page_table");
  const Parameter &lengths = getParameter("lengths");
  const Parameter &starts = getParameter("starts");
  const Parameter &keyMean = getParameter("key_mean");
  const Parameter &valueMean = getParameter("value_mean");
};

} // namespace readkv
