#include "store/Compiler.h"

#include "readkv/BuildId.h"
#include "support/Process.h"
#include "support/SharedLibrary.h"

#include <climits>

namespace readkv {
namespace {

struct Response {
  std::map<std::string, std::string> parts;
  /// Rethrown after the compiler returns, because it is built without exception support.
  std::exception_ptr failure;
};

void receivePart(void *user, const char *part, const char *data, size_t size) noexcept {
  Response &response = *static_cast<Response *>(user);
  try {
    response.parts[part].assign(data, size);
  } catch (...) {
    response.failure = std::current_exception();
  }
}

} // namespace

nlohmann::json addTargetToRequest(nlohmann::json request, const std::string &target) {
  request["target"] = target;
  if (const auto cpu = getEnvironmentVariable("READKV_CPU"); cpu && target == "host")
    request["cpu"] = *cpu;
  if (const auto tuning = getEnvironmentVariable("READKV_TUNING"))
    request["tuning"] = *tuning;
  return request;
}

std::optional<std::string> getDumpDirectory() { return getEnvironmentVariable("READKV_DUMP_DIR"); }

fs::path Compiler::getPath() {
  // The dynamic loader's origin remains valid after the process changes its working directory.
  Dl_info symbol;
  void *runtime = nullptr;
  char directory[PATH_MAX];
  if (!dladdr1(reinterpret_cast<void *>(&receivePart), &symbol, &runtime, RTLD_DL_LINKMAP) ||
      dlinfo(runtime, RTLD_DI_ORIGIN, directory) != 0)
    fail(READKV_UNAVAILABLE, "cannot find the directory of libreadkv.so");
  return fs::path(directory) / "libreadkv-compiler.so";
}

Compiler::Compiler() {
  const SharedLibrary library(
      getPath(), "the compiler library",
      "Install it in the directory of libreadkv.so, or set READKV_KERNEL_DIR to a "
      "directory that `readkv compile` wrote.");
  const std::string_view build =
      library.getSymbol<decltype(readkv_compiler_build_id)>("readkv_compiler_build_id")();
  if (build != READKV_BUILD_ID)
    fail(READKV_UNAVAILABLE, "{} is from build {}, but libreadkv.so is from {}. Reinstall both.",
         getPath().string(), build, READKV_BUILD_ID);
  entry = library.getSymbol<decltype(readkv_compiler_compile)>("readkv_compiler_compile");
}

Compilation Compiler::compile(nlohmann::json request) const {
  if (const auto directory = getDumpDirectory())
    request["dump_dir"] = *directory;
  Response response;
  const bool hasFailed = entry(request.dump().c_str(), receivePart, &response) != 0;
  if (response.failure)
    std::rethrow_exception(response.failure);
  if (hasFailed)
    throw Error(READKV_COMPILE_ERROR, response.parts.at("error"));
  return {{nlohmann::json::parse(response.parts.at("launch")), std::move(response.parts.at("code")),
           "compiler"},
          std::move(response.parts.at("mlir"))};
}

} // namespace readkv
