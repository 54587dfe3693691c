// Registers the plugin and its one device with ggml.
#include "Device.h"

#include "Backend.h"
#include "Buffers.h"
#include "Error.h"

#include <string_view>

static_assert(GGML_BACKEND_API_VERSION == 3, "see docs/llamacpp.md for the supported llama.cpp");

namespace readkv::llamacpp {
namespace {

constexpr const char *kDescription = "Progressively coded KV cache on the CPU";
// llama.cpp assigns layers, and so their caches, to a device of this type by default.
constexpr auto kDeviceType = GGML_BACKEND_DEVICE_TYPE_GPU;

void getMemory(ggml_backend_dev_t, size_t *freeBytes, size_t *totalBytes) {
  ggml_backend_dev_memory(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU), freeBytes,
                          totalBytes);
}

void getProperties(ggml_backend_dev_t device, ggml_backend_dev_props *properties) {
  *properties = {.name = kDeviceName,
                 .description = kDescription,
                 .type = kDeviceType,
                 .caps = {.mmap_support = true}};
  getMemory(device, &properties->memory_free, &properties->memory_total);
}

ggml_backend_buffer_type_t getBufferType(ggml_backend_dev_t) { return getDefaultBufferType(); }

bool supportsBufferType(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
  return type->device == device || ggml_backend_buft_is_host(type);
}

void *getProcedureAddress(ggml_backend_reg_t, const char *name) {
  return std::string_view(name) == "ggml_backend_set_n_threads"
             ? reinterpret_cast<void *>(setBackendThreadCount)
             : nullptr;
}

ggml_backend_reg_t getRegistry() {
  static ggml_backend_reg registry{
      .api_version = GGML_BACKEND_API_VERSION,
      .iface = {.get_name = [](ggml_backend_reg_t) { return kDeviceName; },
                .get_device_count = [](ggml_backend_reg_t) -> size_t { return 1; },
                .get_device = [](ggml_backend_reg_t, size_t) { return getDevice(); },
                .get_proc_address = getProcedureAddress}};
  return &registry;
}

} // namespace

ggml_backend_dev_t getDevice() {
  static ggml_backend_device device{
      .iface = {.get_name = [](ggml_backend_dev_t) { return kDeviceName; },
                .get_description = [](ggml_backend_dev_t) { return kDescription; },
                .get_memory = getMemory,
                .get_type = [](ggml_backend_dev_t) { return kDeviceType; },
                .get_props = getProperties,
                .init_backend = createBackend,
                .get_buffer_type = getBufferType,
                // The CPU backend then computes in the same buffer type, which lets the scheduler
                // move attention nodes here from the CPU. Otherwise it assigns only those that
                // follow a cache write, and not those of layers that share another layer's cache.
                .get_host_buffer_type = getBufferType,
                .supports_op = supportsNode,
                .supports_buft = supportsBufferType},
      .reg = getRegistry()};
  return &device;
}

} // namespace readkv::llamacpp

extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  // ggml renumbers its ops without changing the API version.
  readkv::llamacpp::require(std::string_view(ggml_op_name(GGML_OP_FLASH_ATTN_EXT)) ==
                                "FLASH_ATTN_EXT",
                            "the plugin was built for another version of llama.cpp");
  return readkv::llamacpp::getRegistry();
}
