// Queries on llama.cpp's compute graphs, shared by the plugin and the recorder.
#pragma once

#include <ggml.h>

#include <array>
#include <optional>

namespace readkv::llamacpp {

/// The tensor that owns the data of `tensor`.
inline const ggml_tensor &getRoot(const ggml_tensor &tensor) {
  return tensor.view_src ? *tensor.view_src : tensor;
}

struct CacheName {
  int layerIndex;
  bool isKeys;
};

/// Identifies a KV cache tensor, or a view of one.
std::optional<CacheName> parseCacheName(const ggml_tensor &tensor);

/// Identifies one layer of a model, since ggml passes no model identity to a backend. Weight
/// quantization does not change it.
struct LayerSignature {
  std::array<float, 16> normWeights{};
  /// RoPE's frequency base and scale.
  std::array<float, 2> rope{};
};

/// Reads the normalization weights and the RoPE node that are nearest to `keys` among its inputs.
LayerSignature computeSignature(const ggml_tensor &keys);

} // namespace readkv::llamacpp
