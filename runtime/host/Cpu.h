// Everything that depends on the processor's architecture.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace readkv {

struct Cpu {
  static const Cpu &getHost();

  std::string name;
  /// Differs between processors for which the compiler may generate different code.
  std::string identity;
  /// The features that kernels can require and that both the processor and the OS support.
  std::vector<std::string> features;
};

#ifdef __x86_64__

using FloatMode = uint32_t;
/// MXCSR: results and inputs are flushed, and all traps masked.
constexpr FloatMode kKernelFloatMode = 0x8000 | 0x40 | 0x1f80;

inline FloatMode getFloatMode() {
  FloatMode mode = 0;
  asm volatile("stmxcsr %0" : "=m"(mode));
  return mode;
}
inline void setFloatMode(FloatMode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
/// A spin-wait hint.
inline void pauseCpu() { asm volatile("pause"); }

#elif defined(__aarch64__)

using FloatMode = uint64_t;
/// FPCR with FZ alone. Halves keep their denormals, as they do on x86.
constexpr FloatMode kKernelFloatMode = FloatMode{1} << 24;

inline FloatMode getFloatMode() {
  FloatMode mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void setFloatMode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
/// A spin-wait hint. `yield` is a no-op on most cores.
inline void pauseCpu() { asm volatile("isb"); }

#else
#error "ReadKV runs on x86-64 and AArch64"
#endif

/// Within its scope, this thread flushes denormals, rounds to nearest and raises no traps.
class KernelFloatMode {
public:
  KernelFloatMode() { setFloatMode(kKernelFloatMode); }
  KernelFloatMode(const KernelFloatMode &) = delete;
  ~KernelFloatMode() { setFloatMode(saved); }

private:
  FloatMode saved = getFloatMode();
};

} // namespace readkv
