#include "readkv/Compiler/Api.h"

#include "CodeGen.h"
#include "HostImage.h"
#include "LaunchData.h"
#include "StandardKernels.h"
#include "Support/Backend.h"
#include "WrittenArguments.h"
#include "mlir/Parser/Parser.h"
#include "readkv/BuildId.h"
#include "readkv/Dialect/ReadKV.h"
#include "readkv/Transforms/Passes.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/ScopedPrinter.h"
#include "llvm/Support/thread.h"
#include "llvm/Support/xxhash.h"

#include <fstream>

namespace json = llvm::json;

namespace mlir::readkv {
namespace {

struct Request {
  SetTargetOptions device;
  SelectScheduleOptions schedule;
  std::string dumpDirectory, source;
  std::optional<KernelSpec> kernel;
};

bool fromJSON(const json::Value &value, Request &request, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("target", request.device.target) &&
         object.mapOptional("cpu", request.device.cpu) &&
         object.mapOptional("tuning", request.schedule.tuning) &&
         object.mapOptional("dump_dir", request.dumpDirectory) &&
         object.mapOptional("source", request.source) && object.map("kernel", request.kernel);
}

struct Response {
  std::string source, code, launch;
};

/// MLIR's file printer would install signal handlers in the host process.
class DumpAfterEachPass : public PassInstrumentation {
public:
  explicit DumpAfterEachPass(std::string directory) : directory(std::move(directory)) {}

  void runAfterPass(Pass *pass, Operation *module) override {
    std::string path =
        llvm::formatv("{0}/{1,0+2}_{2}.mlir", directory, count++, pass->getArgument());
    failed |= !(std::ofstream(path) << llvm::to_string(*module) << '\n' << std::flush);
  }

  bool failed = false;

private:
  std::string directory;
  int count = 0;
};

LogicalResult runPipeline(ModuleOp module, const Request &request, StringRef source) {
  PassManager passes(module.getContext());
  buildPipeline(passes, request.device, request.schedule);
  if (request.dumpDirectory.empty())
    return passes.run(module);
  std::string directory =
      llvm::formatv("{0}/{1}-{2:x-8}", request.dumpDirectory, request.device.target,
                    static_cast<uint32_t>(llvm::xxh3_64bits(source)));
  if (std::error_code error = llvm::sys::fs::create_directories(directory))
    return emitError(module.getLoc()) << "cannot create " << directory << ": " << error.message();
  auto dump = std::make_unique<DumpAfterEachPass>(directory);
  const bool &dumpFailed = dump->failed;
  passes.addInstrumentation(std::move(dump));
  if (failed(passes.run(module)))
    return failure();
  return dumpFailed ? emitError(module.getLoc()) << "cannot write to " << directory : success();
}

/// Compiles and links an image, and records each phase's offset in `launch`.
FailureOr<std::string> buildImage(ModuleOp module, json::Value &launch) {
  json::Array &phases = *launch.getAsObject()->getArray("phases");
  auto symbols = llvm::map_to_vector(
      phases, [](json::Value &phase) { return *phase.getAsObject()->getString("symbol"); });
  // Two threads compile groups of similar size: either a single per_split phase and the other
  // phases, or the key phases and the value phases.
  SmallVector<SmallVector<StringRef>> groups(std::min<size_t>(symbols.size(), 2));
  for (auto [index, symbol] : llvm::enumerate(symbols))
    groups[symbols.size() <= 3 ? index % 2 : index * 2 / (symbols.size() + 1)].push_back(symbol);
  FailureOr<SmallVector<std::string>> objects =
      generateObjects(module, llvm::to_vector_of<ArrayRef<StringRef>>(groups));
  if (failed(objects))
    return failure();

  std::string code;
  for (auto [object, group] : llvm::zip(*objects, groups)) {
    llvm::Expected<HostImage> image = linkHostImage(object, group.front());
    if (!image)
      return emitError(module.getLoc())
             << "cannot link the kernel: " << toString(image.takeError());
    code.resize(llvm::alignTo(code.size(), HostImage::kAlignment));
    for (StringRef symbol : group)
      (*phases[llvm::find(symbols, symbol) - symbols.begin()].getAsObject())["offset"] =
          code.size() + image->offsets.lookup(symbol);
    code += image->bytes;
  }
  return code;
}

FailureOr<Response> compile(MLIRContext &context, StringRef text) {
  llvm::Expected<Request> request = json::parse<Request>(text);
  if (!request)
    return emitError(UnknownLoc::get(&context))
           << "invalid request: " << toString(request.takeError());
  Response response{request->source, {}, {}};
  if (request->kernel) {
    OwningOpRef<ModuleOp> kernel = buildStandardKernel(context, *request->kernel);
    if (!kernel)
      return failure();
    response.source = llvm::to_string(*kernel) + "\n";
  }
  // Standard kernels are also parsed from their text, so that readkv-opt generates the same code.
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(response.source, &context, "source");
  if (!module)
    return failure();
  SmallVector<unsigned> written = findWrittenArguments(*module);
  if (failed(runPipeline(*module, *request, response.source)))
    return failure();
  json::Value launch = serializeLaunchData(*module);
  (*launch.getAsObject())["written"] = json::Array(written);
  FailureOr<std::string> code = findBackend(request->device.target)->isHost()
                                    ? buildImage(*module, launch)
                                    : generateCode(*module, Output::Assembly);
  if (failed(code))
    return failure();
  response.code = std::move(*code);
  response.launch = llvm::to_string(launch);
  return response;
}

FailureOr<Response> compile(StringRef request, std::string &errors) {
  DialectRegistry registry;
  registerDialects(registry);
  registerTranslations(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    llvm::raw_string_ostream stream(errors);
    stream << (errors.empty() ? "" : "\n");
    if (auto location = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>())
      stream << "line " << location.getLine() << ", column " << location.getColumn() << ": ";
    stream << diagnostic;
  });
  return compile(context, request);
}

} // namespace
} // namespace mlir::readkv

int readkv_compiler_compile(const char *request, ReadKVCompilerSink sink, void *user) {
  std::string errors;
  mlir::FailureOr<mlir::readkv::Response> response;
  llvm::thread(std::optional(mlir::readkv::kStackBytes), [&] {
    response = mlir::readkv::compile(request, errors);
  }).join();
  auto emitPart = [&](const char *part, const std::string &data) {
    sink(user, part, data.data(), data.size());
  };
  if (mlir::failed(response)) {
    emitPart("error", errors);
    return 1;
  }
  emitPart("mlir", response->source);
  emitPart("code", response->code);
  emitPart("launch", response->launch);
  return 0;
}

const char *readkv_compiler_build_id() { return READKV_BUILD_ID; }
