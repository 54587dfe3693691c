#include "Buffers.h"

#include "Device.h"
#include "StateRows.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <span>

namespace readkv::llamacpp {
namespace {

constexpr size_t kAlignment = 64;
// The type of the views through which llama.cpp saves, restores and copies a compressed layer. It
// records this type in a saved state and compares it on restore, so that llama.cpp without the
// plugin rejects the codes instead of reading them as f16. Both types have the same size.
constexpr ggml_type kStateType = GGML_TYPE_I16;

struct LayerTensors {
  ggml_tensor *keys = nullptr, *values = nullptr;
};

struct CacheBuffer {
  std::list<Layer> layers;
  /// The f16 tensors of the layers that the profile marks as sensitive.
  std::list<std::vector<uint8_t>> denseTensors;
};

CacheBuffer &getContext(ggml_backend_buffer_t buffer) {
  return *static_cast<CacheBuffer *>(buffer->context);
}

/// Validates and pairs the cache tensors, by layer index. Empty if `tensors` are not a KV cache.
std::map<int, LayerTensors> collectLayers(std::span<ggml_tensor *> tensors) {
  std::map<int, LayerTensors> layers;
  for (ggml_tensor *tensor : tensors) {
    const auto name = parseCacheName(*tensor);
    if (!name || tensor->view_src)
      continue;
    require(tensor->type == GGML_TYPE_F16, "--cache-type-k and --cache-type-v: expected f16, got ",
            ggml_type_name(tensor->type), ". The profile selects the storage");
    (name->isKeys ? layers[name->layerIndex].keys : layers[name->layerIndex].values) = tensor;
  }
  for (const auto &[index, layer] : layers) {
    require(layer.keys && layer.values, "layer ", index,
            " caches no values. Latent attention is not supported");
    const auto [headCount, keyDim, valueDim] = Layer::getGeometry(index);
    require(layer.keys->ne[0] == headCount * keyDim && layer.values->ne[0] == headCount * valueDim,
            "READKV_PROFILE was fitted for another model: layer ", index, " has ",
            layer.keys->ne[0], " key and ", layer.values->ne[0], " value channels, expected ",
            headCount * keyDim, " and ", headCount * valueDim);
  }
  return layers;
}

size_t computeCacheBytes(const std::map<int, LayerTensors> &layers) {
  size_t byteCount = 0;
  for (const auto &[index, layer] : layers)
    byteCount += Runtime::get().isSensitive(index)
                     ? ggml_nbytes(layer.keys) + ggml_nbytes(layer.values)
                     : Layer::computeByteCount(index, ggml_nrows(layer.keys));
  return byteCount;
}

struct CellRange {
  bool isKeys;
  int64_t firstCell, cellCount;
};

CellRange getStateCells(const ggml_tensor &tensor, size_t offset, size_t size) {
  const size_t rowBytes = getRoot(tensor).nb[1], start = tensor.view_offs + offset;
  // Any other reader would interpret the codes as f16.
  require(tensor.type == kStateType && start % rowBytes == 0 && size % rowBytes == 0, "'",
          tensor.name, "' is compressed, and can only be copied as sequence state");
  return {parseCacheName(tensor)->isKeys, int64_t(start / rowBytes), int64_t(size / rowBytes)};
}

void getTensor(ggml_backend_buffer_t, const ggml_tensor *tensor, void *data, size_t offset,
               size_t size) {
  if (const Layer *layer = getLayer(*tensor)) {
    const CellRange cells = getStateCells(*tensor, offset, size);
    exportRows(*layer, cells.isKeys, cells.firstCell, cells.cellCount,
               static_cast<uint8_t *>(data));
  } else {
    std::memcpy(data, static_cast<const char *>(tensor->data) + offset, size);
  }
}

void setTensor(ggml_backend_buffer_t, ggml_tensor *tensor, const void *data, size_t offset,
               size_t size) {
  if (Layer *layer = getLayer(*tensor)) {
    const CellRange cells = getStateCells(*tensor, offset, size);
    importRows(*layer, cells.isKeys, cells.firstCell, cells.cellCount,
               static_cast<const uint8_t *>(data));
  } else {
    std::memcpy(static_cast<char *>(tensor->data) + offset, data, size);
  }
}

// llama.cpp zeroes the cells that a failed restore frees, in case they hold NaN. Compressed cells
// only ever receive validated rows.
void fillTensor(ggml_backend_buffer_t, ggml_tensor *tensor, uint8_t value, size_t offset,
                size_t size) {
  if (!getLayer(*tensor))
    std::memset(static_cast<char *>(tensor->data) + offset, value, size);
}

void clearBuffer(ggml_backend_buffer_t buffer, uint8_t value) {
  for (Layer &layer : getContext(buffer).layers)
    layer.clear();
  for (std::vector<uint8_t> &bytes : getContext(buffer).denseTensors)
    std::ranges::fill(bytes, value);
}

const char *getTypeName(ggml_backend_buffer_type_t) { return kDeviceName; }
size_t getAlignment(ggml_backend_buffer_type_t) { return kAlignment; }

ggml_backend_buffer_t allocateHostBuffer(ggml_backend_buffer_type_t type, size_t size) {
  ggml_backend_buffer_t buffer =
      ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
  if (buffer)
    buffer->buft = type;
  return buffer;
}

/// Not a host type, so that the scheduler never assigns its tensors to the CPU backend.
ggml_backend_buffer_type_t getCacheBufferType() {
  static ggml_backend_buffer_type type{.iface = {.get_name = getTypeName,
                                                 .alloc_buffer = allocateHostBuffer,
                                                 .get_alignment = getAlignment},
                                       .device = getDevice()};
  return &type;
}

ggml_backend_buffer_t allocateTensors(ggml_backend_buffer_type_t, ggml_tensor **tensorArray,
                                      int tensorCount) {
  const std::span tensors(tensorArray, tensorCount);
  const auto layers = collectLayers(tensors);
  if (layers.empty())
    return ggml_backend_buft_alloc_buffer_n(ggml_backend_cpu_buffer_type(), tensorArray,
                                            tensorCount);

  auto *context = new CacheBuffer;
  const ggml_backend_buffer_i interface{
      .free_buffer = [](ggml_backend_buffer_t buffer) { delete &getContext(buffer); },
      .get_base = [](ggml_backend_buffer_t buffer) { return buffer->context; },
      .memset_tensor = fillTensor,
      .set_tensor = setTensor,
      .get_tensor = getTensor,
      .clear = clearBuffer};
  ggml_backend_buffer_t buffer =
      ggml_backend_buffer_init(getCacheBufferType(), interface, context, computeCacheBytes(layers));
  for (const auto &[index, pair] : layers) {
    Layer *layer = Runtime::get().isSensitive(index)
                       ? nullptr
                       : &context->layers.emplace_back(index, ggml_nrows(pair.keys));
    for (ggml_tensor *tensor : {pair.keys, pair.values}) {
      tensor->buffer = buffer;
      tensor->extra = layer;
      // ggml requires an address, but nothing dereferences that of a compressed tensor.
      tensor->data = layer ? layer->getPages(0, 1).data
                           : context->denseTensors.emplace_back(ggml_nbytes(tensor)).data();
    }
  }
  for (ggml_tensor *tensor : tensors) {
    require(isCacheTensor(tensor), "the KV cache has an unsupported tensor, '", tensor->name, "'");
    if (!tensor->view_src)
      continue;
    ggml_backend_view_init(tensor);
    if (getLayer(*tensor))
      tensor->type = kStateType;
  }
  return buffer;
}

size_t computeAllocationBytes(ggml_backend_buffer_type_t, ggml_tensor **tensors, int tensorCount) {
  const auto layers = collectLayers({tensors, size_t(tensorCount)});
  return layers.empty() ? ggml_backend_buft_get_alloc_size_n(ggml_backend_cpu_buffer_type(),
                                                             tensors, tensorCount)
                        : computeCacheBytes(layers);
}

} // namespace

ggml_backend_buffer_type_t getDefaultBufferType() {
  static ggml_backend_buffer_type type{
      .iface = {.get_name = getTypeName,
                .alloc_buffer = allocateHostBuffer,
                .alloc_buffer_n = allocateTensors,
                .get_alignment = getAlignment,
                .get_alloc_size_n = computeAllocationBytes,
                .is_host = [](ggml_backend_buffer_type_t) { return true; }},
      .device = getDevice()};
  return &type;
}

bool isCacheTensor(const ggml_tensor *tensor) {
  if (!tensor)
    return false;
  const ggml_backend_buffer *buffer = getRoot(*tensor).buffer;
  return buffer && buffer->buft->device == getDevice() && parseCacheName(*tensor);
}

} // namespace readkv::llamacpp
