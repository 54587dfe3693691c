// readkv._core: the C API, nearly one to one. python/readkv/_core.pyi documents it.
#include "Archive.h"
#include "Buffer.h"
#include "Device.h"
#include "Kernel.h"
#include "ManagedCache.h"
#include "Plan.h"
#include "Profile.h"
#include "ProfileFile.h"

#include <nanobind/stl/pair.h>

using namespace readkv::python;

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(_core, module) {
  // Devices and default profiles are cached for the life of the process.
  nb::set_leak_warnings(false);

  bindExceptions(module);
  Array::bind(module);
  Device::bind(module);
  bindBuffer(module);
  bindProfile(module);
  bindPlan(module);
  bindProfileFile(module);
  bindKernel(module);
  Archive::bind(module);
  bindManagedCache(module);

  module.def("version", readkv_version);
  module.def("get_cache_directory", [] {
    const char *path = nullptr;
    checkStatus(readkv_get_cache_directory(&path));
    return nb::bytes(path);
  });
  module.def("get_digit_bits", [](int32_t code) {
    return readkv_code_get_digit_bits(static_cast<readkv_code>(code));
  });
  module.def("resolve_code", [](int32_t code, const BitPair &storedBits, bool tokenScales) {
    readkv_code resolved = READKV_CODE_AUTO;
    checkStatus(readkv_resolve_code(static_cast<readkv_code>(code), convertPair(storedBits),
                                    tokenScales, &resolved));
    return int{resolved};
  });
  module.def("get_min_read_bits", [](int32_t reader, int32_t code) {
    return readkv_reader_get_min_bits(static_cast<readkv_reader>(reader),
                                      static_cast<readkv_code>(code));
  });
  module.def("get_max_query_block", readkv_get_max_query_block);
  module.def("get_page_tokens", [](int32_t code, const char *deviceKind) {
    int64_t pageTokens = 0;
    checkStatus(
        readkv_code_get_page_tokens(static_cast<readkv_code>(code), deviceKind, &pageTokens));
    return pageTokens;
  });
  module.def(
      "info",
      [] {
        const char *json = nullptr;
        checkStatus(readkv_info(&json));
        return json;
      },
      nb::call_guard<nb::gil_scoped_release>());
}
