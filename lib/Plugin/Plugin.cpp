// The entry points for mlir-opt's --load-dialect-plugin and --load-pass-plugin.
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "readkv/Transforms/Passes.h"

#include <mutex>

using namespace mlir;

/// Either option registers the passes, and MLIR rejects a pipeline that is registered twice.
static void registerPassesOnce() {
  static std::once_flag once;
  std::call_once(once, readkv::registerPasses);
}

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "ReadKV", READKV_VERSION, [](DialectRegistry *registry) {
            readkv::registerDialects(*registry);
            registerPassesOnce();
          }};
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "ReadKV", READKV_VERSION, registerPassesOnce};
}
