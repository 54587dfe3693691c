// The CPU as a device.
#pragma once

#include "kernel/Device.h"

namespace readkv {

std::shared_ptr<Device> openHostDevice(const readkv_device_options &options);

/// READKV_NUM_THREADS, or else the number of CPUs that this thread may run on.
int32_t getDefaultThreadCount();

} // namespace readkv
