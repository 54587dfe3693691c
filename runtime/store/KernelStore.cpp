#include "store/KernelStore.h"

#include "readkv/BuildId.h"
#include "store/Compiler.h"
#include "store/DiskCache.h"
#include "support/Error.h"
#include "support/Process.h"

namespace readkv {
namespace {

Artifact findOrCompile(const nlohmann::json &request, const std::string &key) {
  const DiskCache cache;
  if (std::optional<Artifact> cached = cache.find(key))
    return std::move(*cached);
  Artifact artifact = Compiler().compile(request).artifact;
  cache.store(key, artifact);
  return artifact;
}

std::string createCacheKey(const nlohmann::json &request, const Device &device) try {
  return fmt::format("{}\n{}\n{}\n", READKV_BUILD_ID, device.getIdentity(), request.dump());
} catch (const nlohmann::json::type_error &error) {
  fail(READKV_INVALID_ARGUMENT, "text for the compiler must be UTF-8 ({})", error.what());
}

} // namespace

std::shared_ptr<const Kernel> KernelStore::findLoaded(const std::string &key) const {
  const std::lock_guard lock(getForkSafeMutex());
  const auto found = loaded.find(key);
  return found == loaded.end() ? nullptr : found->second;
}

std::shared_ptr<const Kernel> KernelStore::get(const nlohmann::json &untargeted) {
  const nlohmann::json request = addTargetToRequest(untargeted, device->getTarget());
  const std::string key = createCacheKey(request, *device);
  if (getDumpDirectory())
    return std::make_shared<Kernel>(device, Compiler().compile(request).artifact);
  if (auto kernel = findLoaded(key))
    return kernel;

  // No lock is held during compilation, so a crash or a fork cannot leave one locked. Concurrent
  // threads and processes each compile, and get identical code.
  const auto kernel = std::make_shared<const Kernel>(device, findOrCompile(request, key));
  const std::lock_guard lock(getForkSafeMutex());
  return loaded.try_emplace(key, kernel).first->second;
}

} // namespace readkv
