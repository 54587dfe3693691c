#include "store/KernelDirectory.h"

#include "readkv/BuildId.h"
#include "store/Compiler.h"
#include "support/Error.h"

namespace readkv {
namespace {

using Json = nlohmann::json;

fs::path getKernelPath(const fs::path &directory, const Json &kernel, const char *extension) {
  return directory / (kernel.at("name").get<std::string>() + extension);
}

const char *getCodeExtension(const Json &launch) {
  return launch.at("target") == "host" ? ".bin" : ".ptx";
}

std::string computeManifestChecksum(Json manifest, const std::string &code) {
  manifest.erase("checksum");
  return computeHash(manifest.dump() + code);
}

[[noreturn]] void failToLoad(const fs::path &directory, const Json &kernel,
                             std::string_view reason) {
  fail(READKV_UNAVAILABLE, "cannot load {} from {}: {}. Run `readkv compile` again.",
       kernel.at("name").get<std::string>(), directory.string(), reason);
}

std::string describeDifferences(const Json &compiled, const Json &expected) {
  // A request omits some options that are off, so a key may be in only one of the two.
  Json allOptions = compiled;
  allOptions.update(expected);
  std::vector<std::string> differences;
  for (const auto &option : allOptions.items()) {
    const std::string &key = option.key();
    const Json compiledValue = compiled.value(key, Json());
    const Json expectedValue = expected.value(key, Json());
    if (compiledValue != expectedValue)
      differences.push_back(key == "depth_rule"
                                ? "its depth_rule differs from the plan's"
                                : fmt::format("it has {} {}, but the plan has {}", key,
                                              compiledValue.dump(), expectedValue.dump()));
  }
  return fmt::to_string(fmt::join(differences, "; "));
}

} // namespace

void compileToDirectory(const fs::path &directory, const Json &kernel, const std::string &target) {
  const Json request = addTargetToRequest({{"kernel", kernel}}, target);
  const auto [artifact, mlir] = Compiler().compile(request);
  Json manifest = artifact.launch;
  manifest["request"] = request;
  manifest["build_id"] = READKV_BUILD_ID;
  manifest["checksum"] = computeManifestChecksum(manifest, artifact.code);
  try {
    fs::create_directories(directory);
    writeFileAtomically(getKernelPath(directory, kernel, ".mlir"), mlir, Access::Shared);
    writeFileAtomically(getKernelPath(directory, kernel, getCodeExtension(manifest)), artifact.code,
                        Access::Shared);
    writeFileAtomically(getKernelPath(directory, kernel, ".json"), manifest.dump(2) + '\n',
                        Access::Shared);
  } catch (const std::system_error &error) {
    fail(READKV_UNAVAILABLE, "cannot write to {}: {}", directory.string(), error.code().message());
  }
}

Artifact readFromDirectory(const fs::path &directory, const Json &kernel) try {
  Json manifest = Json::parse(readFile(getKernelPath(directory, kernel, ".json"), Access::Shared));
  if (const std::string build = manifest.at("build_id"); build != READKV_BUILD_ID)
    failToLoad(
        directory, kernel,
        fmt::format("it is from build {}, but libreadkv.so is from {}", build, READKV_BUILD_ID));
  std::string code =
      readFile(getKernelPath(directory, kernel, getCodeExtension(manifest)), Access::Shared);
  if (manifest.at("checksum") != computeManifestChecksum(manifest, code))
    failToLoad(directory, kernel, "its files do not match their checksum");
  if (const Json &compiled = manifest.at("request").at("kernel"); compiled != kernel)
    failToLoad(directory, kernel, describeDifferences(compiled, kernel));
  return {std::move(manifest), std::move(code), "folder"};
} catch (const std::system_error &error) {
  failToLoad(directory, kernel, error.what());
} catch (const Json::exception &error) {
  failToLoad(directory, kernel, fmt::format("its launch data is damaged ({})", error.what()));
}

} // namespace readkv
