#include "Backend.h"

#include "Attention.h"
#include "Buffers.h"
#include "Device.h"

#include <ggml-impl.h>

#include <algorithm>

namespace readkv::llamacpp {
namespace {

struct Backend {
  int threadCount = GGML_DEFAULT_N_THREADS;
  CpuBackend cpu;
  Workspace workspace;
  Attention attention{cpu, workspace};
};

Backend &getContext(ggml_backend_t backend) { return *static_cast<Backend *>(backend->context); }

ggml_status computeGraph(ggml_backend_t handle, ggml_cgraph *graph) {
  Backend &backend = getContext(handle);
  Runtime::setThreadCount(backend.threadCount);
  for (int index = 0; index < ggml_graph_n_nodes(graph); ++index) {
    ggml_tensor &node = *ggml_graph_node(graph, index);
    if (ggml_op_is_empty(node.op) || ggml_is_empty(&node) ||
        !(node.flags & GGML_TENSOR_FLAG_COMPUTE))
      continue;
    const bool isWrite = node.op == GGML_OP_SET_ROWS;
    require(isWrite || node.op == GGML_OP_FLASH_ATTN_EXT, "cannot compute ", ggml_op_desc(&node));
    Layer *layer = getLayer(isWrite ? node : *node.src[1]);
    if (!layer)
      backend.cpu.computeNode(node);
    else if (isWrite)
      layer->setRows(node, parseCacheName(node)->isKeys, backend.workspace);
    else
      backend.attention.compute(node, *layer);
  }
  return GGML_STATUS_SUCCESS;
}

void freeBackend(ggml_backend_t backend) {
  delete &getContext(backend);
  delete backend;
}

} // namespace

ggml_backend_t createBackend(ggml_backend_dev_t device, const char *) {
  static ggml_guid guid = {0x7b, 0x1e, 0xc4, 0x52, 0x90, 0x3d, 0x4a, 0xf6,
                           0xa8, 0x25, 0x6e, 0xd1, 0x0c, 0xb7, 0x83, 0x49};
  return new ggml_backend{.guid = &guid,
                          .iface = {.get_name = [](ggml_backend_t) { return kDeviceName; },
                                    .free = freeBackend,
                                    .graph_compute = computeGraph},
                          .device = device,
                          .context = new Backend};
}

void setBackendThreadCount(ggml_backend_t backend, int count) {
  getContext(backend).threadCount = count;
  getContext(backend).cpu.setThreadCount(count);
}

bool supportsNode(ggml_backend_dev_t, const ggml_tensor *node) {
  if (!isCacheTensor(node) && std::ranges::none_of(node->src, isCacheTensor))
    return false;
  if (ggml_op_is_empty(node->op) ||
      (node->op == GGML_OP_FLASH_ATTN_EXT && isCacheTensor(node->src[1])))
    return true;
  require(node->op != GGML_OP_ROPE, "K-shift cannot rotate compressed keys. Run without ",
          "--context-shift, --cache-reuse and --grp-attn-n");
  // Without flash attention, values are written as single elements and read by MUL_MAT.
  require(node->op == GGML_OP_SET_ROWS && isCacheTensor(node) &&
              node->ne[0] == getRoot(*node).ne[0],
          "the cache needs flash attention (--flash-attn on), got ", ggml_op_desc(node), " node '",
          node->name, "'");
  return true;
}

} // namespace readkv::llamacpp
