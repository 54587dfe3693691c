#include "CodeGen.h"

#include "Support/Backend.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "readkv/Dialect/ReadKV.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/thread.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::readkv {

void registerTranslations(DialectRegistry &registry) {
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

static std::unique_ptr<llvm::TargetMachine> createMachine(const MachineDescription &machine) {
  std::string error;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(machine.triple, error)
          ->createTargetMachine(machine.triple, machine.cpu, machine.features, {},
                                llvm::Reloc::PIC_, llvm::CodeModel::Small,
                                llvm::CodeGenOptLevel::Default));
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  // The passes have already vectorized and unrolled the loops.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.SLPVectorization = false;
  tuning.LoopUnrolling = tuning.LoopInterleaving = false;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2).run(module, modules);
}

namespace {

/// An LLVM module with its own context, so that any thread can compile it.
struct Unit {
  LogicalResult translate(ModuleOp module) {
    auto target = module->getAttrOfType<TargetAttr>(kTargetAttrName);
    if (!target)
      return emitError(module.getLoc(), "the module has no target: run --readkv-pipeline first");
    const Backend *backend = findBackendOrReport(target.getChip(), module.getLoc());
    if (!backend)
      return failure();
    code = translateModuleToLLVMIR(module, context, "readkv");
    if (!code)
      return failure();
    initializeLLVMTargets();
    MachineDescription description = backend->prepareCodeGen(target);
    machine = createMachine(description);
    code->setTargetTriple(machine->getTargetTriple());
    code->setDataLayout(machine->createDataLayout());
    for (llvm::Function &function : *code) {
      if (function.isDeclaration())
        continue;
      function.addFnAttr("no-builtins"); // A loop must not become a call to memset.
      if (!description.tuneCPU.empty())
        function.addFnAttr("tune-cpu", description.tuneCPU);
    }
    return success();
  }

  std::string compile(Output output) {
    optimize(*code, *machine);
    SmallString<0> text;
    llvm::raw_svector_ostream stream(text);
    if (output == Output::LLVM) {
      stream << *code;
    } else {
      llvm::legacy::PassManager passes;
      machine->addPassesToEmitFile(passes, stream, nullptr,
                                   output == Output::Object ? llvm::CodeGenFileType::ObjectFile
                                                            : llvm::CodeGenFileType::AssemblyFile);
      passes.run(*code);
    }
    return std::string(text);
  }

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;
  std::unique_ptr<llvm::TargetMachine> machine;
};

} // namespace

FailureOr<std::string> generateCode(ModuleOp module, Output output) {
  Unit unit;
  if (failed(unit.translate(module)))
    return failure();
  return unit.compile(output);
}

FailureOr<SmallVector<std::string>> generateObjects(ModuleOp module,
                                                    ArrayRef<ArrayRef<StringRef>> groups) {
  std::vector<Unit> units(groups.size());
  for (auto [unit, entries] : llvm::zip(units, groups)) {
    if (failed(unit.translate(module)))
      return failure();
    for (llvm::Function &function : llvm::make_early_inc_range(*unit.code))
      if (!function.isDeclaration() && function.hasExternalLinkage() &&
          !llvm::is_contained(entries, function.getName()))
        function.eraseFromParent();
    for (llvm::Function &function : llvm::make_early_inc_range(*unit.code))
      if (function.hasInternalLinkage() && function.use_empty())
        function.eraseFromParent();
  }
  SmallVector<std::string> objects(groups.size());
  std::vector<llvm::thread> threads;
  threads.reserve(groups.size());
  for (size_t group = 0; group < groups.size(); ++group)
    threads.emplace_back(std::optional(kStackBytes),
                         [&, group] { objects[group] = units[group].compile(Output::Object); });
  for (llvm::thread &thread : threads)
    thread.join();
  return objects;
}

} // namespace mlir::readkv
