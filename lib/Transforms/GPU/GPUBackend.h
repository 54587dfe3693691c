#ifndef READKV_TRANSFORMS_GPU_GPUBACKEND_H
#define READKV_TRANSFORMS_GPU_GPUBACKEND_H

#include "Support/Backend.h"

namespace mlir::readkv {

/// The backend for NVIDIA GPUs.
const Backend &getGPUBackend();

/// Whether a kernel's blocks may start while the previous kernel is still running.
bool overlapsLaunches(TargetAttr target);
/// Whether an SM has more than the 100 KiB of shared memory of a consumer chip.
bool hasLargeSharedMemory(TargetAttr target);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_GPU_GPUBACKEND_H
