// A kernel's PTX, loaded into a context.
#pragma once

#include "cuda/Context.h"
#include "kernel/Device.h"

namespace readkv::cuda {

/// `context` and `launch` must outlive the program.
std::unique_ptr<Program> loadProgram(const Context &context, const LaunchData &launch,
                                     const std::string &ptx);

} // namespace readkv::cuda
