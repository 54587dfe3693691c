#include "plan/Plan.h"

#include "plan/Geometry.h"
#include "store/KernelDirectory.h"
#include "support/Error.h"
#include "support/Process.h"

namespace readkv {
namespace {

using Json = nlohmann::json;

std::shared_ptr<const Kernel> loadKernel(KernelStore &store, const Json &kernel,
                                         const char *directory) {
  const auto kernelDirectory = directory ? std::optional<std::string>(directory)
                                         : getEnvironmentVariable("READKV_KERNEL_DIR");
  if (kernelDirectory)
    return std::make_shared<Kernel>(store.device, readFromDirectory(*kernelDirectory, kernel));
  return store.get({{"kernel", kernel}});
}

template <class Standard>
const Standard &requireKernel(const std::optional<Standard> &kernel, std::string_view flagName) {
  require(kernel.has_value(), "the plan was created without READKV_KERNEL_{}", flagName);
  return *kernel;
}

} // namespace

Plan::Plan(KernelStore &store, const readkv_plan_options &requested) {
  const readkv_plan_options options = resolveStoredBits(requested);
  Json description = {{"device", store.device->getName()}};
  for (const Json &request : createKernelRequests(options)) {
    const std::string name = request.at("name");
    std::shared_ptr<const Kernel> kernel = loadKernel(store, request, options.kernel_dir);
    description["kernels"][name] = Json::parse(kernel->getDescription());
    addKernel(name, std::move(kernel), options);
  }
  descriptionText = description.dump();
  storedBits = getStoredBitPair(options);
  defaults = createAttendDefaults(options);
}

void Plan::addKernel(std::string_view name, std::shared_ptr<const Kernel> kernel,
                     const readkv_plan_options &options) {
  if (name == "merge") {
    mergeKernel.emplace(std::move(kernel), options);
    return;
  }
  // A kernel directory can hold kernels from several runs of `readkv compile`.
  const PageLayout &layout = kernel->getLaunchData().getPageLayout();
  if (!pageLayout.id.empty() && layout.id != pageLayout.id)
    fail(READKV_UNAVAILABLE, "{} has the page layout {}, but the plan's other kernels have {}",
         name, layout.id, pageLayout.id);
  pageLayout = layout;

  if (name == "append")
    appendKernel.emplace(std::move(kernel), options);
  else if (name == "attend")
    attendKernel.emplace(std::move(kernel), options);
  else
    dequantizeKernel.emplace(std::move(kernel), options);
}

const AppendKernel &Plan::getAppendKernel() const { return requireKernel(appendKernel, "APPEND"); }
const AttendKernel &Plan::getAttendKernel() const { return requireKernel(attendKernel, "ATTEND"); }
const DequantizeKernel &Plan::getDequantizeKernel() const {
  return requireKernel(dequantizeKernel, "DEQUANTIZE");
}
const MergeKernel &Plan::getMergeKernel() const { return requireKernel(mergeKernel, "MERGE"); }

size_t Plan::computeWorkspaceSize(uint32_t kernels, const CallSize &size,
                                  const readkv_attend_options &options) const {
  checkKernelSet(kernels);
  requireRange("batch", size.batch, 0, READKV_MAX_ROWS);
  requireRange("tokens", size.tokens, 0, READKV_MAX_TOKENS);
  return std::max(
      {kernels & READKV_KERNEL_APPEND ? getAppendKernel().computeWorkspaceSize(size) : 0,
       kernels & READKV_KERNEL_ATTEND ? getAttendKernel().computeWorkspaceSize(size, options) : 0,
       kernels & READKV_KERNEL_DEQUANTIZE ? getDequantizeKernel().computeWorkspaceSize(size) : 0,
       kernels & READKV_KERNEL_MERGE ? getMergeKernel().computeWorkspaceSize(size) : 0});
}

} // namespace readkv
