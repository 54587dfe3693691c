// Another project's tool: it looks at a kernel through the dialect's classes, and lowers it.
//
//   ./lower attention.mlir sm_90
#include "mlir/Parser/Parser.h"
#include "readkv/Dialect/ReadKV.h"
#include "readkv/Transforms/Passes.h"

using namespace mlir;

int main(int argc, char **argv) {
  if (argc != 3) {
    llvm::errs() << "usage: lower FILE TARGET\n";
    return EXIT_FAILURE;
  }
  DialectRegistry registry;
  readkv::registerDialects(registry);
  MLIRContext context(registry);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(argv[1], &context);
  if (!module)
    return EXIT_FAILURE;

  module->walk([](readkv::CacheOp cache) {
    llvm::outs() << "// A cache of " << cache.getType().getHeads() << " heads\n";
  });

  readkv::SetTargetOptions device;
  device.target = argv[2];
  PassManager passes(&context);
  readkv::buildPipeline(passes, device, {});
  if (failed(passes.run(*module)))
    return EXIT_FAILURE;
  llvm::outs() << *module << '\n';
  return EXIT_SUCCESS;
}
