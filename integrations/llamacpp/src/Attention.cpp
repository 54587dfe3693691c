#include "Attention.h"

#include <cstring>

namespace readkv::llamacpp {
namespace {

// From this many query tokens, ggml uses its tiled kernel, which loads each key once for 64
// queries.
constexpr int64_t kMinPromptTokens = 64;

struct LogitParameters {
  float scale, maxAlibiBias, softcap;
};

LogitParameters getLogitParameters(const ggml_tensor &node) {
  LogitParameters parameters;
  std::memcpy(&parameters, node.op_params, sizeof parameters);
  return parameters;
}

/// Whether `view` is [dim, cells, heads, streams] over whole rows, starting at a page.
bool isPageAlignedView(const ggml_tensor &view, int64_t headCount, int64_t dim) {
  const size_t rowBytes = getRoot(view).nb[1];
  return view.ne[0] == dim && view.ne[2] == headCount && view.nb[1] == rowBytes &&
         view.view_offs % (rowBytes * kPageTokens) == 0;
}

void validateOperands(const ggml_tensor &node, const Layer &layer) {
  const AttentionOperands operands(node);
  const auto &[queries, keys, values, mask, sinks, cellIndices] = operands;
  const auto [headCount, keyDim, valueDim] = layer.geometry;
  require(getLayer(values) == &layer && isPageAlignedView(keys, headCount, keyDim) &&
              isPageAlignedView(values, headCount, valueDim) &&
              (cellIndices ? ggml_is_contiguous(cellIndices) : keys.ne[3] == queries.ne[3]),
          "layer ", layer.index, ": expected attention over the layer's own ", headCount,
          " KV heads of size ", keyDim, ", got ", keys.ne[2], " of size ", keys.ne[0]);
  require(queries.type == GGML_TYPE_F32 && mask && mask->type == GGML_TYPE_F16 && mask->ne[2] == 1,
          "layer ", layer.index, ": expected f32 queries and one f16 mask for all heads");
  require(getLogitParameters(node).maxAlibiBias == 0, "models with ALiBi are not supported");
}

/// Describes `array`, F32 [slices, heads, cells, dim], as a key or value operand of FLASH_ATTN_EXT.
ggml_tensor createTensorView(const readkv_array &array) {
  ggml_tensor tensor{.type = GGML_TYPE_F32, .data = array.data};
  for (int axis = 0; axis < 4; ++axis) {
    tensor.ne[axis] = array.sizes[3 - axis];
    tensor.nb[axis] = array.strides[3 - axis] * sizeof(float);
  }
  return tensor;
}

/// Returns the pages that `cells` refer to, and renumbers `cells` for those pages' concatenation.
std::vector<int32_t> gatherPages(std::vector<int32_t> &cells, const AttentionOperands &operands) {
  std::vector<int32_t> pages, tableIndices(operands.keys.ne[1] / kPageTokens + 1, -1);
  for (int32_t &cell : cells) {
    if (cell < 0)
      continue;
    int32_t &tableIndex = tableIndices.at(cell / kPageTokens);
    if (tableIndex < 0) {
      tableIndex = pages.size();
      pages.push_back(operands.getFirstPage(0) + cell / kPageTokens);
    }
    cell = tableIndex * kPageTokens + cell % kPageTokens;
  }
  return pages;
}

} // namespace

void Attention::compute(const ggml_tensor &node, const Layer &layer) {
  validateOperands(node, layer);
  if (AttentionOperands(node).queries.ne[1] >= kMinPromptTokens)
    attendDequantized(node, layer);
  else
    attendToTolerance(node, layer);
}

void Attention::attendToTolerance(const ggml_tensor &node, const Layer &layer) {
  const AttentionOperands operands(node);
  const ggml_tensor &source = operands.queries;
  const int64_t tokenCount = source.ne[1], headCount = source.ne[2];
  const int64_t sequenceCount = tokenCount * source.ne[3];
  require(source.ne[3] == 1 || source.nb[3] == tokenCount * source.nb[1], "layer ", layer.index,
          ": expected evenly spaced query tokens");
  readkv_array queries =
      createArray(source.data, READKV_F32, {sequenceCount, headCount, 1, source.ne[0]});
  queries.strides[0] = source.nb[1] / sizeof(float);
  queries.strides[1] = source.nb[2] / sizeof(float);
  const readkv_array output =
      createArray(node.data, READKV_F32, {sequenceCount, headCount, 1, node.ne[0]});

  selection.update(operands);
  Runtime &runtime = Runtime::get();
  const readkv_plan *plan =
      runtime.getAttentionPlan(layer.geometry, headCount, selection.needsMask());
  readkv_attend_options options;
  readkv_attend_options_init(plan, &options, sizeof options);
  options.tolerance = runtime.getTolerance();
  options.scale = getLogitParameters(node).scale;
  options.softcap = getLogitParameters(node).softcap;
  if (operands.sinks)
    options.sinks = createArray(operands.sinks->data, READKV_F32, {headCount});
  if (selection.needsMask())
    options.mask = selection.getMask(headCount);
  const readkv_cache cache = layer.getCache(selection.getPageTable(), selection.getLengths());
  const readkv_execution execution =
      workspace.reserve(plan, READKV_KERNEL_ATTEND, sequenceCount, 1, cache.page_table.sizes[1]);
  checkStatus(readkv_attend(plan, &cache, &queries, &output, &options, &execution));
}

// ggml's tiled kernel computes in f32, so it is faster on this dense f32 copy than on an f16 one.
void Attention::attendDequantized(const ggml_tensor &node, const Layer &layer) {
  const AttentionOperands operands(node);
  ggml_tensor denseNode = node, cellTensor;
  std::vector<int32_t> pageTable, cells;
  int64_t cellCount = operands.keys.ne[1];
  if (operands.cellIndices) {
    cellTensor = *operands.cellIndices;
    const auto *indices = static_cast<const int32_t *>(cellTensor.data);
    cells.assign(indices, indices + ggml_nelements(&cellTensor));
    pageTable = gatherPages(cells, operands);
    cellCount = pageTable.size() * kPageTokens;
    cellTensor.data = cells.data();
    denseNode.src[5] = &cellTensor;
  } else {
    for (int64_t slice = 0; slice < operands.keys.ne[3]; ++slice)
      for (int32_t page = 0; page * kPageTokens < cellCount; ++page)
        pageTable.push_back(operands.getFirstPage(slice) + page);
  }

  const int64_t sliceCount = operands.keys.ne[3], tableWidth = pageTable.size() / sliceCount;
  const auto reserveArray = [&](std::vector<float> &storage, int64_t dim) {
    const int64_t headCount = layer.geometry.kvHeads;
    storage.resize(std::max<size_t>(storage.size(), sliceCount * headCount * cellCount * dim));
    return createArray(storage.data(), READKV_F32, {sliceCount, headCount, cellCount, dim});
  };
  const readkv_array keys = reserveArray(dequantizedKeys, layer.geometry.keyDim);
  const readkv_array values = reserveArray(dequantizedValues, layer.geometry.valueDim);
  const std::vector<int32_t> lengths(sliceCount, cellCount);
  const readkv_cache cache =
      layer.getCache(createArray(pageTable.data(), READKV_I32, {sliceCount, tableWidth}),
                     createArray(lengths.data(), READKV_I32, {sliceCount}));
  const readkv_execution execution = workspace.reserve(layer.storagePlan, READKV_KERNEL_DEQUANTIZE,
                                                       sliceCount, cellCount, tableWidth);
  checkStatus(readkv_dequantize(layer.storagePlan, &cache, /*bits=*/8, &keys, &values, &execution));

  ggml_tensor keyTensor = createTensorView(keys), valueTensor = createTensorView(values);
  denseNode.src[1] = &keyTensor;
  denseNode.src[2] = &valueTensor;
  cpu.computeNode(denseNode);
}

} // namespace readkv::llamacpp
