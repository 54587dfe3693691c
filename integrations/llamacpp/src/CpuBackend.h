#pragma once

#include "Error.h"

#include <ggml-cpp.h>

namespace readkv::llamacpp {

/// Computes single nodes with ggml's own CPU kernels.
class CpuBackend {
public:
  CpuBackend()
      : backend(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr)),
        context(ggml_init({ggml_graph_overhead_custom(1, false), nullptr, /*no_alloc=*/true})),
        graph(ggml_new_graph_custom(context.get(), 1, false)) {
    require(backend != nullptr, "ggml's CPU backend is not loaded");
  }

  void setThreadCount(int count) {
    ggml_backend_reg_t registry =
        ggml_backend_dev_backend_reg(ggml_backend_get_device(backend.get()));
    reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
        registry, "ggml_backend_set_n_threads"))(backend.get(), count);
  }

  void computeNode(ggml_tensor &node) {
    ggml_graph_clear(graph);
    ggml_graph_add_node(graph, &node);
    const ggml_status status = ggml_backend_graph_compute(backend.get(), graph);
    require(status == GGML_STATUS_SUCCESS, "computing '", node.name,
            "' failed: ", ggml_status_to_string(status));
  }

private:
  ggml_backend_ptr backend;
  ggml_context_ptr context;
  ggml_cgraph *graph;
};

} // namespace readkv::llamacpp
