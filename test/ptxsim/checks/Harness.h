// Runs kernels through the driver API as NVIDIA's own header declares it.
#pragma once

#include "Control.h"

#include <cuda.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <string>
#include <vector>

namespace checks {

/// Throws unless `result` is success.
void checkResult(CUresult result);

/// Creates a context for each test, and resets the simulator's settings.
class DeviceTest : public testing::Test {
protected:
  void SetUp() override;
  void TearDown() override;
};

/// Device memory, which is freed with the test's context.
template <class T>
struct Buffer {
  explicit Buffer(size_t size) : size(size) { checkResult(cuMemAlloc(&address, size * sizeof(T))); }
  explicit Buffer(const std::vector<T> &values) : Buffer(values.size()) {
    checkResult(cuMemcpyHtoD(address, values.data(), size * sizeof(T)));
  }

  std::vector<T> read() const {
    std::vector<T> values(size);
    checkResult(cuMemcpyDtoH(values.data(), address, size * sizeof(T)));
    return values;
  }

  CUdeviceptr address = 0; ///< First, so that a Buffer can be passed as a kernel's pointer.
  size_t size;
};

struct LaunchShape {
  unsigned blocks = 1;
  unsigned threads = 32;
  unsigned dynamicSharedBytes = 0;
};

template <class... Arguments>
CUresult launchKernel(CUfunction function, LaunchShape shape, Arguments... arguments) {
  void *pointers[] = {static_cast<void *>(&arguments)..., nullptr};
  const CUresult result = cuLaunchKernel(function, shape.blocks, 1, 1, shape.threads, 1, 1,
                                         shape.dynamicSharedBytes, nullptr, pointers, nullptr);
  return result == CUDA_SUCCESS ? cuCtxSynchronize() : result;
}

/// Loads <name>.ptx from the build directory.
CUmodule loadPtxFile(const std::string &name);
CUfunction getFunction(CUmodule module, const std::string &name);

/// A module with one kernel, `k`, around `body`. It has registers %p, %r and %rd, its thread's
/// index in %r0, its pointer parameter in %rd0, and in %rd1 that plus 4 * %r0.
std::string wrapInModule(const std::string &body);
CUfunction compileKernel(const std::string &body);

nlohmann::json getStatistics();

/// Deterministic for a given `seed`.
std::vector<uint32_t> generateRandomWords(size_t count, uint32_t seed = 1);

} // namespace checks
