#ifndef READKV_TRANSFORMS_CPU_CPUBACKEND_H
#define READKV_TRANSFORMS_CPU_CPUBACKEND_H

#include "Support/Backend.h"

namespace mlir::readkv {

/// The backend for x86-64 and AArch64 hosts.
const Backend &getCPUBackend();

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_CPU_CPUBACKEND_H
