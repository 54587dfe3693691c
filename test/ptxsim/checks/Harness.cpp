#include "checks/Harness.h"

#include <fstream>
#include <random>
#include <sstream>

namespace checks {
namespace {

CUmodule loadPtxText(const std::string &text) {
  CUmodule module = nullptr;
  checkResult(cuModuleLoadData(&module, text.c_str()));
  return module;
}

} // namespace

void checkResult(CUresult result) {
  const char *name = nullptr;
  if (result != CUDA_SUCCESS)
    throw std::runtime_error(cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "CUDA error");
}

void DeviceTest::SetUp() {
  readkv_ptxsim_set_chip("sm_90");
  readkv_ptxsim_set_driver_version(13000);
  readkv_ptxsim_set_instruction_limit(10'000'000);
  readkv_ptxsim_watch(0, 0);
  readkv_ptxsim_reset_stats();
  CUcontext context = nullptr;
  checkResult(cuInit(0));
  checkResult(cuDevicePrimaryCtxRetain(&context, 0));
  checkResult(cuCtxPushCurrent(context));
}

void DeviceTest::TearDown() {
  checkResult(cuCtxPopCurrent(nullptr));
  checkResult(cuDevicePrimaryCtxRelease(0));
}

CUmodule loadPtxFile(const std::string &name) {
  std::ostringstream text;
  text << std::ifstream(PTX_DIRECTORY "/" + name + ".ptx").rdbuf();
  return loadPtxText(text.str());
}

CUfunction getFunction(CUmodule module, const std::string &name) {
  CUfunction function = nullptr;
  checkResult(cuModuleGetFunction(&function, module, name.c_str()));
  return function;
}

std::string wrapInModule(const std::string &body) {
  return ".version 7.8\n.target sm_80\n.address_size 64\n"
         ".visible .entry k(.param .u64 pointer) {\n"
         ".reg .pred %p<4>; .reg .b32 %r<16>; .reg .b64 %rd<8>;\n"
         "mov.u32 %r0, %tid.x; ld.param.u64 %rd0, [pointer]; mad.wide.u32 %rd1, %r0, 4, %rd0;\n" +
         body + "\nret;\n}\n";
}

CUfunction compileKernel(const std::string &body) {
  return getFunction(loadPtxText(wrapInModule(body)), "k");
}

nlohmann::json getStatistics() { return nlohmann::json::parse(readkv_ptxsim_stats()); }

std::vector<uint32_t> generateRandomWords(size_t count, uint32_t seed) {
  std::mt19937 engine(seed);
  std::vector<uint32_t> words(count);
  for (uint32_t &word : words)
    word = engine();
  return words;
}

} // namespace checks
