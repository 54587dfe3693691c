#include "Layer.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

namespace readkv::llamacpp {
namespace {

/// Views rows of `headCount * dim` floats as [1, heads, tokens, dim].
readkv_array viewAsHeads(const void *data, int64_t headCount, int64_t tokenCount, int64_t dim,
                         int64_t tokenStride) {
  readkv_array array = createArray(data, READKV_F32, {1, headCount, tokenCount, dim});
  array.strides[1] = dim;
  array.strides[2] = tokenStride;
  return array;
}

} // namespace

Geometry Layer::getGeometry(int index) {
  const readkv_profile_options options = Runtime::get().getLayerProfile(index);
  return {options.kv_heads, options.key_dim, options.value_dim};
}

size_t Layer::computeByteCount(int index, int64_t cellCount) {
  require(cellCount % kPageTokens == 0, "expected a multiple of ", kPageTokens,
          " cache cells, got ", cellCount);
  return cellCount / kPageTokens *
         readkv_plan_page_bytes(Runtime::get().getStoragePlan(getGeometry(index)));
}

Layer::Layer(int index, int64_t cellCount)
    : index(index), geometry(getGeometry(index)),
      storagePlan(Runtime::get().getStoragePlan(geometry)), pageCount(cellCount / kPageTokens) {
  Runtime &runtime = Runtime::get();
  const readkv_profile_options options = runtime.getLayerProfile(index);
  checkStatus(readkv_profile_create(runtime.getDevice(), &options, &profile));
  checkStatus(readkv_allocate(runtime.getDevice(), computeByteCount(index, cellCount), &pages));
}

Layer::~Layer() {
  checkStatus(readkv_free(Runtime::get().getDevice(), pages));
  readkv_profile_destroy(profile);
}

void Layer::clear() { std::memset(pages, 0, pageCount * readkv_plan_page_bytes(storagePlan)); }

readkv_array Layer::getPages(int64_t firstPage, int64_t count) const {
  const int64_t pageBytes = readkv_plan_page_bytes(storagePlan);
  return createArray(static_cast<char *>(pages) + firstPage * pageBytes, READKV_I8,
                     {count, pageBytes});
}

readkv_cache Layer::getCache(const readkv_array &pageTable, const readkv_array &lengths) const {
  require(stagedSlots.empty(), "layer ", index, " stored keys without values");
  return {profile, getPages(0, pageCount), pageTable, lengths, {}};
}

void Layer::setRows(const ggml_tensor &node, bool isKeys, Workspace &workspace) {
  const ggml_tensor &rows = *node.src[0], &indices = *node.src[1];
  require(rows.type == GGML_TYPE_F32 && ggml_is_matrix(&rows) && indices.type == GGML_TYPE_I64 &&
              ggml_is_contiguous(&indices) && node.view_offs == 0,
          "SET_ROWS on layer ", index, ": expected an f32 matrix and contiguous i64 indices");
  const int64_t tokenCount = rows.ne[1], rowStride = rows.nb[1] / sizeof(float);
  const std::span slots(static_cast<const int64_t *>(indices.data), tokenCount);
  if (isKeys) {
    if (!std::exchange(isSignatureChecked, true))
      Runtime::get().checkSignature(index, computeSignature(rows));
    stagedSlots.assign(slots.begin(), slots.end());
    stagedKeys.resize(tokenCount * rows.ne[0]);
    for (int64_t token = 0; token < tokenCount; ++token)
      std::copy_n(static_cast<const float *>(rows.data) + token * rowStride, rows.ne[0],
                  &stagedKeys[token * rows.ne[0]]);
    return;
  }

  require(std::ranges::equal(slots, stagedSlots), "layer ", index,
          " stored keys and values in different cells");
  stagedSlots.clear();
  const auto [headCount, keyDim, valueDim] = geometry;
  const readkv_array keys =
      viewAsHeads(stagedKeys.data(), headCount, tokenCount, keyDim, int64_t{headCount} * keyDim);
  const readkv_array values = viewAsHeads(rows.data, headCount, tokenCount, valueDim, rowStride);
  readkv_append_options options;
  readkv_append_options_init(&options, sizeof options);
  options.slots = createArray(slots.data(), READKV_I64, {1, tokenCount});
  const readkv_cache cache = getCache({}, {});
  const readkv_execution execution =
      workspace.reserve(storagePlan, READKV_KERNEL_APPEND, 1, tokenCount, 1);
  checkStatus(readkv_append(storagePlan, &cache, &keys, &values, &options, &execution));
}

} // namespace readkv::llamacpp
