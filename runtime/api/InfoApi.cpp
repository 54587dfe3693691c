// The version, and the description of an installation.
#include "api/Boundary.h"
#include "cuda/Context.h"
#include "host/Cpu.h"
#include "host/HostDevice.h"
#include "readkv/BuildId.h"
#include "store/Compiler.h"
#include "store/DiskCache.h"

using namespace readkv;

namespace {

using Json = nlohmann::json;

Json describeGpu(const cuda::Driver &driver, cuda::Gpu gpu) {
  std::array<char, 256> name{};
  size_t memory = 0;
  driver.getGpuName(name.data(), name.size() - 1, gpu);
  driver.getGpuMemory(&memory, gpu);
  const int capability = cuda::getComputeCapability(driver, gpu);
  const std::optional<std::string> target = cuda::selectTarget(capability);
  return {{"device", fmt::format("cuda:{}", gpu)},
          {"name", name.data()},
          {"compute_capability", fmt::format("{}.{}", capability / 10, capability % 10)},
          {"target", target ? Json(*target) : Json()},
          {"memory_bytes", memory}};
}

Json describeCuda() try {
  const cuda::Driver driver;
  int count = 0;
  driver.getGpuCount(&count);
  Json devices = Json::array();
  for (cuda::Gpu gpu = 0; gpu < count; ++gpu)
    devices.push_back(describeGpu(driver, gpu));
  return {{"driver", driver.getPath()},
          {"driver_version", driver.formatVersion()},
          {"devices", devices}};
} catch (const Error &error) {
  return {{"devices", Json::array()}, {"error", error.what()}};
}

Json describeCompiler() {
  Json description = {{"path", Compiler::getPath().string()}};
  try {
    const Compiler compiler;
  } catch (const Error &error) {
    description["error"] = error.what();
  }
  return description;
}

} // namespace

static_assert(READKV_VERSION_NUMBER == READKV_MAKE_VERSION(READKV_PROJECT_MAJOR,
                                                           READKV_PROJECT_MINOR,
                                                           READKV_PROJECT_PATCH),
              "the version macros in readkv.h must equal the version in CMakeLists.txt");

const char *readkv_version() { return READKV_VERSION; }

readkv_status readkv_get_cache_directory(const char **path) {
  return translateExceptions([&] {
    const char *&result = resetOutput(path, "path");
    thread_local std::string text;
    text = getCacheDirectory().string();
    result = text.c_str();
  });
}

readkv_status readkv_info(const char **json) {
  return translateExceptions([&] {
    const char *&result = resetOutput(json, "json");
    const Cpu &cpu = Cpu::getHost();
    const Json info = {
        {"version", READKV_VERSION},
        {"build_id", READKV_BUILD_ID},
        {"cpu",
         {{"name", cpu.name}, {"features", cpu.features}, {"threads", getDefaultThreadCount()}}},
        {"cuda", describeCuda()},
        {"cache", DiskCache().describe()},
        {"compiler", describeCompiler()}};
    // Paths need not be UTF-8.
    thread_local std::string text;
    text = info.dump(-1, ' ', false, Json::error_handler_t::replace);
    result = text.c_str();
  });
}
