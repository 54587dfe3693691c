#pragma once

#include <ggml-backend-impl.h>

namespace readkv::llamacpp {

/// The device's default buffer type. It allocates host memory that the CPU backend can use, except
/// for KV caches, which get a buffer that only this plugin can access.
ggml_backend_buffer_type_t getDefaultBufferType();

/// Whether `tensor` is a KV cache tensor on this device, or a view of one.
bool isCacheTensor(const ggml_tensor *tensor);

} // namespace readkv::llamacpp
