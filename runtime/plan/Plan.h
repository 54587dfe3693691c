// The standard kernels for one geometry on one device.
#pragma once

#include "plan/Append.h"
#include "plan/Attend.h"
#include "plan/Dequantize.h"
#include "plan/Merge.h"
#include "store/KernelStore.h"

namespace readkv {

class Plan {
public:
  Plan(KernelStore &store, const readkv_plan_options &options);

  const PageLayout &getLayout() const { return pageLayout; }
  const std::string &getDescription() const { return descriptionText; }
  readkv_bit_pair getStoredBits() const { return storedBits; }
  const readkv_attend_options &getAttendDefaults() const { return defaults; }
  size_t computeWorkspaceSize(uint32_t kernels, const CallSize &size,
                              const readkv_attend_options &options) const;

  /// Each fails if the plan was created without that kernel.
  const AppendKernel &getAppendKernel() const;
  const AttendKernel &getAttendKernel() const;
  const DequantizeKernel &getDequantizeKernel() const;
  const MergeKernel &getMergeKernel() const;

private:
  void addKernel(std::string_view name, std::shared_ptr<const Kernel> kernel,
                 const readkv_plan_options &options);

  std::optional<AppendKernel> appendKernel;
  std::optional<AttendKernel> attendKernel;
  std::optional<DequantizeKernel> dequantizeKernel;
  std::optional<MergeKernel> mergeKernel;
  PageLayout pageLayout{};
  readkv_bit_pair storedBits{};
  std::string descriptionText;
  readkv_attend_options defaults{};
};

} // namespace readkv
