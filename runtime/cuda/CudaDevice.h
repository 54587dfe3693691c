// An NVIDIA GPU as a device.
#pragma once

#include "kernel/Device.h"

namespace readkv {

/// By default the GPU of the current context, or else the first.
std::shared_ptr<Device> openCudaDevice(std::optional<int> ordinal);

/// Whether work on `stream` is recorded in a CUDA graph instead of run. False for other devices.
bool isStreamCapturing(const Device &device, void *stream);

} // namespace readkv
