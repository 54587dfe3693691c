#include "CodeGen.h"
#include "Support/Backend.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "readkv/Compiler/Api.h"
#include "readkv/Dialect/ReadKV.h"
#include "readkv/Transforms/Passes.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;
using namespace mlir::readkv;

namespace {

enum class Emit { MLIR, LLVM, PTX, Assembly };

/// A final pass that prints the code that LLVM generates for the module.
struct EmitCode : PassWrapper<EmitCode, OperationPass<ModuleOp>> {
  EmitCode(Emit kind, raw_ostream &stream) : kind(kind), stream(stream) {}

  void runOnOperation() override {
    auto target = getOperation()->getAttrOfType<TargetAttr>(kTargetAttrName);
    const Backend *backend = target ? findBackend(target.getChip()) : nullptr;
    if (kind == Emit::PTX && backend && backend->isHost()) {
      emitError(getOperation().getLoc(),
                "--emit=ptx needs a GPU target; use --emit=asm for the host");
      return signalPassFailure();
    }
    FailureOr<std::string> code =
        generateCode(getOperation(), kind == Emit::LLVM ? Output::LLVM : Output::Assembly);
    if (failed(code))
      return signalPassFailure();
    stream << *code;
  }

  Emit kind;
  raw_ostream &stream;
};

} // namespace

int readkv_compiler_opt_main(int argc, char **argv) {
  llvm::InitLLVM process(argc, argv);
  static llvm::cl::opt<Emit> emit(
      "emit", llvm::cl::desc("What to print"), llvm::cl::init(Emit::MLIR),
      llvm::cl::values(clEnumValN(Emit::MLIR, "mlir", "MLIR"),
                       clEnumValN(Emit::LLVM, "llvm", "Optimized LLVM IR"),
                       clEnumValN(Emit::PTX, "ptx", "PTX"),
                       clEnumValN(Emit::Assembly, "asm", "Host assembly")));
  registerPasses();
  registerCanonicalizerPass();
  registerCSEPass();
  DialectRegistry registry;
  registerDialects(registry);
  registerTranslations(registry);
  auto [inputName, outputName] =
      registerAndParseCLIOptions(argc, argv, "The ReadKV compiler\n", registry);
  if (emit == Emit::MLIR)
    return asMainReturnCode(MlirOptMain(argc, argv, inputName, outputName, registry));

  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(inputName, &error);
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? openOutputFile(outputName, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << '\n';
    return EXIT_FAILURE;
  }
  MlirOptMainConfig original = MlirOptMainConfig::createFromCLOptions(), config = original;
  config.setPassPipelineSetupFn([&](mlir::PassManager &passes) {
    if (failed(original.setupPassPipeline(passes)))
      return failure();
    passes.addPass(std::make_unique<EmitCode>(emit, output->os()));
    return success();
  });
  if (failed(MlirOptMain(llvm::nulls(), std::move(input), registry, config)))
    return EXIT_FAILURE;
  output->keep();
  return EXIT_SUCCESS;
}
