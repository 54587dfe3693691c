// Finds a kernel for one device: in memory, then on disk, and only then by compiling it.
#pragma once

#include "kernel/Kernel.h"

#include <map>

namespace readkv {

class KernelStore {
public:
  explicit KernelStore(std::shared_ptr<Device> device) : device(std::move(device)) {}

  /// `request` has a `kernel` or a `source`, and no target.
  std::shared_ptr<const Kernel> get(const nlohmann::json &request);

  const std::shared_ptr<Device> device;

private:
  std::shared_ptr<const Kernel> findLoaded(const std::string &key) const;

  /// Guarded by getForkSafeMutex.
  std::map<std::string, std::shared_ptr<const Kernel>> loaded;
};

} // namespace readkv
