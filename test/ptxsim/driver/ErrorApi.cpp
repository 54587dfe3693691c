#include "driver/Driver.h"

using namespace ptxsim;

namespace {

struct ErrorText {
  int code;
  const char *name;
  const char *description;
};

/// The errors that the simulator returns or that tests inject.
constexpr ErrorText kErrors[] = {
    {0, "CUDA_SUCCESS", "no error"},
    {1, "CUDA_ERROR_INVALID_VALUE", "an argument is not valid"},
    {2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {3, "CUDA_ERROR_NOT_INITIALIZED", "cuInit has not succeeded in this process"},
    {4, "CUDA_ERROR_DEINITIALIZED", "the driver is shutting down"},
    {34, "CUDA_ERROR_STUB_LIBRARY", "the driver is a stub"},
    {100, "CUDA_ERROR_NO_DEVICE", "no device is available"},
    {101, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {201, "CUDA_ERROR_INVALID_CONTEXT", "no valid context is current"},
    {209, "CUDA_ERROR_NO_BINARY_FOR_GPU", "the module has no code for this device"},
    {218, "CUDA_ERROR_INVALID_PTX", "the PTX is invalid or unsupported"},
    {221, "CUDA_ERROR_JIT_COMPILER_NOT_FOUND", "the PTX compiler is missing"},
    {222, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "the PTX is newer than the driver"},
    {223, "CUDA_ERROR_JIT_COMPILATION_DISABLED", "PTX compilation is disabled"},
    {400, "CUDA_ERROR_INVALID_HANDLE", "a handle is not valid"},
    {401, "CUDA_ERROR_ILLEGAL_STATE", "the stream is in the wrong state"},
    {500, "CUDA_ERROR_NOT_FOUND", "symbol not found"},
    {700, "CUDA_ERROR_ILLEGAL_ADDRESS", "a kernel used an illegal address"},
    {701, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "the launch needs too many resources"},
    {702, "CUDA_ERROR_LAUNCH_TIMEOUT", "a kernel deadlocked or exceeded the instruction limit"},
    {709, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "the current context was released"},
    {715, "CUDA_ERROR_ILLEGAL_INSTRUCTION", "a kernel executed an illegal instruction"},
    {716, "CUDA_ERROR_MISALIGNED_ADDRESS", "a kernel used a misaligned address"},
    {719, "CUDA_ERROR_LAUNCH_FAILED", "a kernel failed"},
    {803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "the driver does not match the kernel module"},
    {900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "the call is not allowed during a capture"},
    {901, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "an earlier call invalidated the capture"},
    {906, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
     "the legacy stream would depend on a capturing stream"},
    {999, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

int getErrorText(const char *function, int code, const char *ErrorText::*field, const char **text) {
  return runDriverCall(function, Precondition::None, [&](Driver &) {
    requireOutput(text) = nullptr;
    for (const ErrorText &error : kErrors)
      if (error.code == code)
        *text = error.*field;
    require(*text != nullptr);
  });
}

} // namespace

PTXSIM_EXPORT int cuGetErrorName(int code, const char **name) {
  return getErrorText(__func__, code, &ErrorText::name, name);
}

PTXSIM_EXPORT int cuGetErrorString(int code, const char **description) {
  return getErrorText(__func__, code, &ErrorText::description, description);
}
