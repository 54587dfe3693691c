// One GPU and the context in which ReadKV uses it.
#pragma once

#include "cuda/Driver.h"

#include <optional>

namespace readkv::cuda {

/// 90 for compute capability 9.0.
int getComputeCapability(const Driver &driver, Gpu gpu);

/// The newest target whose PTX runs on a GPU of `capability`, if there is one.
std::optional<std::string> selectTarget(int capability);

/// Whether PTX for `target` runs on a GPU of `capability`.
bool isTargetCompatible(std::string_view target, int capability);

/// Uses the caller's context or retains the primary one. It never creates or resets a context.
class Context {
public:
  /// By default the GPU of the current context, or else the first.
  explicit Context(std::optional<Gpu> ordinal);
  ~Context();

  /// Makes the context current on this thread, and restores the caller's on destruction.
  class Scope {
  public:
    explicit Scope(const Context &context);
    Scope(const Scope &) = delete;
    ~Scope();

    const Driver *operator->() const { return &driver; }

  private:
    const Driver &driver;
  };

  /// Rejects memory of another GPU. It queues no work, so it is safe during stream capture.
  void checkAddressDevice(std::string_view name, uint64_t address) const;

  const Driver driver;
  Gpu gpu = 0;
  int capability = 0;
  ContextHandle handle = nullptr;

private:
  const unsigned forkDepth;
  int gpuCount = 0;
  bool retained = false;
};

} // namespace readkv::cuda
