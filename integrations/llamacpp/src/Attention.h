#pragma once

#include "CpuBackend.h"
#include "Layer.h"
#include "PageSelection.h"

namespace readkv::llamacpp {

/// Computes FLASH_ATTN_EXT nodes on compressed layers.
class Attention {
public:
  Attention(CpuBackend &cpu, Workspace &workspace) : cpu(cpu), workspace(workspace) {}

  void compute(const ggml_tensor &node, const Layer &layer);

private:
  void attendToTolerance(const ggml_tensor &node, const Layer &layer);
  void attendDequantized(const ggml_tensor &node, const Layer &layer);

  CpuBackend &cpu;
  Workspace &workspace;
  PageSelection selection;
  std::vector<float> dequantizedKeys, dequantizedValues;
};

} // namespace readkv::llamacpp
