// The part of the CUDA driver API that ReadKV uses, declared here so that building needs no
// toolkit.
#pragma once

#include "support/SharedLibrary.h"

namespace readkv::cuda {

using Result = int;
/// CUdevice, which equals the ordinal.
using Gpu = int;
using ContextHandle = struct OpaqueContext *;
using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;
/// CUstream and CUdeviceptr, as the C API takes them. Both are passed as a pointer is.
using Stream = void *;
using Address = void *;

enum class GpuAttribute {
  MultiprocessorCount = 16,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  MaxSharedBytes = 97
};
enum class FunctionAttribute { MaxDynamicSharedBytes = 8 };
enum class PointerAttribute { MemoryType = 2, IsManaged = 8, GpuOrdinal = 9 };
enum class CaptureStatus { None = 0 };
enum class JitOption { ErrorLog = 5, ErrorLogBytes = 6 };

/// A CUlaunchAttribute that enables programmatic dependent launch.
struct OverlapAttribute {
  int id = 6;
  alignas(8) int allowed = 1;
  char padding[60] = {};
};

/// CUlaunchConfig.
struct LaunchConfig {
  unsigned grid[3], block[3], sharedBytes;
  Stream stream;
  const OverlapAttribute *attributes;
  unsigned attributeCount;
};

/// The driver library, loaded and initialized. Initialization is idempotent and cheap.
class Driver {
  SharedLibrary library;

public:
  /// A driver function. Calling it turns a failure into an Error.
  template <class... Parameters>
  class Entry {
  public:
    Entry(const Driver *driver, const char *name)
        : unchecked(driver->library.getSymbol<Result(Parameters...)>(name)), driver(driver),
          name(name) {}

    void operator()(Parameters... arguments) const {
      if (const Result result = unchecked(arguments...)) [[unlikely]]
        driver->failWith(result, name);
    }

    Result (*const unchecked)(Parameters...);

  private:
    const Driver *driver;
    const char *name;
  };

  /// READKV_CUDA_DRIVER, or else libcuda.so.1.
  Driver();
  Driver(const Driver &) = delete;

  /// Throws an Error that names `action`, the driver and, for known failures, a remedy.
  [[noreturn]] void failWith(Result result, std::string_view action,
                             std::string_view log = {}) const;

  std::string getPath() const;
  /// The newest CUDA that it supports, such as "12.4".
  std::string formatVersion() const;

  Entry<unsigned> init{this, "cuInit"};
  Entry<int *> getVersion{this, "cuDriverGetVersion"};
  Entry<Result, const char **> getErrorName{this, "cuGetErrorName"};

  Entry<int *> getGpuCount{this, "cuDeviceGetCount"};
  Entry<char *, int, Gpu> getGpuName{this, "cuDeviceGetName"};
  Entry<size_t *, Gpu> getGpuMemory{this, "cuDeviceTotalMem_v2"};
  Entry<int *, GpuAttribute, Gpu> getGpuAttribute{this, "cuDeviceGetAttribute"};

  Entry<ContextHandle *, Gpu> retainPrimaryContext{this, "cuDevicePrimaryCtxRetain"};
  Entry<Gpu> releasePrimaryContext{this, "cuDevicePrimaryCtxRelease_v2"};
  Entry<ContextHandle *> getCurrentContext{this, "cuCtxGetCurrent"};
  Entry<Gpu *> getCurrentGpu{this, "cuCtxGetDevice"};
  Entry<ContextHandle> pushContext{this, "cuCtxPushCurrent_v2"};
  Entry<ContextHandle *> popContext{this, "cuCtxPopCurrent_v2"};

  Entry<Address *, size_t> allocate{this, "cuMemAlloc_v2"};
  Entry<Address> free{this, "cuMemFree_v2"};
  Entry<unsigned, PointerAttribute *, void **, uint64_t> getPointerAttributes{
      this, "cuPointerGetAttributes"};
  Entry<Address, const void *, size_t, Stream> upload{this, "cuMemcpyHtoDAsync_v2"};
  Entry<void *, const void *, size_t, Stream> download{this, "cuMemcpyDtoHAsync_v2"};
  Entry<Address, const void *, size_t, Stream> copy{this, "cuMemcpyDtoDAsync_v2"};
  Entry<Address, unsigned char, size_t, Stream> fill{this, "cuMemsetD8Async"};
  Entry<Stream> synchronize{this, "cuStreamSynchronize"};
  Entry<Stream, CaptureStatus *> getCaptureStatus{this, "cuStreamIsCapturing"};

  Entry<Module *, const void *, unsigned, JitOption *, void **> loadModule{this,
                                                                           "cuModuleLoadDataEx"};
  Entry<Module> unloadModule{this, "cuModuleUnload"};
  Entry<Function *, Module, const char *> getFunction{this, "cuModuleGetFunction"};
  Entry<Function, FunctionAttribute, int> setFunctionAttribute{this, "cuFuncSetAttribute"};
  /// The grid's x, y and z, the block's, and the bytes of dynamic shared memory.
  Entry<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
        void **, void **>
      launch{this, "cuLaunchKernel"};
  /// Older drivers lack it, so it is looked up only where it is used.
  using LaunchWithAttributes = Entry<const LaunchConfig *, Function, void **, void **>;
};

constexpr std::string_view kForkAdvice =
    "CUDA cannot be used in a process that was forked after its parent started CUDA. Start child "
    "processes with \"spawn\", or fork first.";

} // namespace readkv::cuda
