// The only shared file that names the backends.
#include "CPU/CPUBackend.h"
#include "GPU/GPUBackend.h"

#include <mutex>

namespace mlir::readkv {

ArrayRef<const Backend *> getBackends() {
  static const Backend *const backends[] = {&getCPUBackend(), &getGPUBackend()};
  return backends;
}

void initializeLLVMTargets() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const Backend *backend : getBackends())
      backend->initializeLLVMTarget();
  });
}

const Backend *findBackend(StringRef chip) {
  for (const Backend *backend : getBackends())
    if (llvm::is_contained(backend->getChips(), chip))
      return backend;
  return nullptr;
}

const Backend *findBackendOrReport(StringRef chip, Location location) {
  if (const Backend *backend = findBackend(chip))
    return backend;
  SmallVector<StringRef> chips;
  for (const Backend *backend : getBackends())
    llvm::append_range(chips, backend->getChips());
  emitError(location) << "target must be one of " << chips << ", but is '" << chip << "'";
  return nullptr;
}

} // namespace mlir::readkv
