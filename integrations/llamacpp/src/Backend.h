#pragma once

#include <ggml-backend.h>

namespace readkv::llamacpp {

ggml_backend_t createBackend(ggml_backend_dev_t device, const char *parameters);
void setBackendThreadCount(ggml_backend_t backend, int count);

/// Accepts the nodes that write or attend to this device's KV cache. Exits for any other node that
/// uses the cache, since no backend could compute it.
bool supportsNode(ggml_backend_dev_t device, const ggml_tensor *node);

} // namespace readkv::llamacpp
