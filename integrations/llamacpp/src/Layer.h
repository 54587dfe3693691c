#pragma once

#include "Runtime.h"

namespace readkv::llamacpp {

/// The compressed keys and values of one layer, for the cells of all streams.
class Layer {
public:
  Layer(int index, int64_t cellCount);
  ~Layer();
  Layer(const Layer &) = delete;
  Layer &operator=(const Layer &) = delete;

  static Geometry getGeometry(int index);
  static size_t computeByteCount(int index, int64_t cellCount);

  /// Runs a SET_ROWS node. ReadKV appends keys and values together, so the keys are staged until
  /// the values arrive.
  void setRows(const ggml_tensor &node, bool isKeys, Workspace &workspace);
  void clear();

  /// `pageTable` is [sequences, width], and `lengths` is [sequences].
  readkv_cache getCache(const readkv_array &pageTable, const readkv_array &lengths) const;
  readkv_array getPages(int64_t firstPage, int64_t count) const;

  const int index;
  const Geometry geometry;
  const readkv_plan *const storagePlan;

private:
  const int64_t pageCount;
  readkv_profile *profile = nullptr;
  void *pages = nullptr;
  std::vector<float> stagedKeys;
  std::vector<int64_t> stagedSlots;
  bool isSignatureChecked = false;
};

/// The layer of a cache tensor or of its view, or null if the layer is not compressed.
inline Layer *getLayer(const ggml_tensor &tensor) {
  return static_cast<Layer *>(getRoot(tensor).extra);
}

} // namespace readkv::llamacpp
