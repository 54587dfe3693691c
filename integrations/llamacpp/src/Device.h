#pragma once

#include <ggml-backend.h>

namespace readkv::llamacpp {

constexpr const char *kDeviceName = "ReadKV";

ggml_backend_dev_t getDevice();

} // namespace readkv::llamacpp
