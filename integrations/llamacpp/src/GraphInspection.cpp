#include "GraphInspection.h"

#include <ggml-backend.h>

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace readkv::llamacpp {
namespace {

constexpr int kRopeFrequencyParameterIndex = 5;

template <class Predicate>
const ggml_tensor *findNearestInput(const ggml_tensor &start, Predicate matches) {
  std::vector<const ggml_tensor *> queue{&start};
  std::unordered_set<const ggml_tensor *> visited;
  for (size_t index = 0; index < queue.size(); ++index) {
    const ggml_tensor *tensor = queue[index];
    if (matches(*tensor))
      return tensor;
    for (const ggml_tensor *source : tensor->src)
      if (source && visited.insert(source).second)
        queue.push_back(source);
  }
  return nullptr;
}

} // namespace

std::optional<CacheName> parseCacheName(const ggml_tensor &tensor) {
  const std::string_view name = getRoot(tensor).name;
  if (!name.starts_with("cache_"))
    return std::nullopt;
  const size_t suffix = name.rfind("_l");
  if (suffix == name.npos || (name[suffix - 1] != 'k' && name[suffix - 1] != 'v'))
    return std::nullopt;
  return CacheName{std::atoi(name.data() + suffix + 2), name[suffix - 1] == 'k'};
}

LayerSignature computeSignature(const ggml_tensor &keys) {
  LayerSignature signature;
  const auto isNormWeight = [&](const ggml_tensor &tensor) {
    return tensor.type == GGML_TYPE_F32 && ggml_nbytes(&tensor) >= sizeof signature.normWeights &&
           std::string_view(tensor.name).ends_with("norm.weight");
  };
  if (const ggml_tensor *weights = findNearestInput(keys, isNormWeight))
    ggml_backend_tensor_get(weights, signature.normWeights.data(), 0, sizeof signature.normWeights);
  const auto isRope = [](const ggml_tensor &tensor) { return tensor.op == GGML_OP_ROPE; };
  if (const ggml_tensor *rope = findNearestInput(keys, isRope))
    std::memcpy(signature.rope.data(), rope->op_params + kRopeFrequencyParameterIndex,
                sizeof signature.rope);
  return signature;
}

} // namespace readkv::llamacpp
