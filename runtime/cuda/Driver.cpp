#include "cuda/Driver.h"

#include "support/Process.h"

#include <algorithm>

namespace readkv::cuda {
namespace {

/// The first version that loads PTX for sm_80.
constexpr int kMinDriverVersion = 11000;

struct KnownFailure {
  Result result;
  readkv_status status;
  std::string_view advice;
};

constexpr KnownFailure kKnownFailures[] = {
    {2, READKV_OUT_OF_MEMORY, "The GPU is out of memory."},
    {3, READKV_UNAVAILABLE, kForkAdvice},
    {34, READKV_UNAVAILABLE,
     "That library is the CUDA toolkit's stub. Remove its directory from LD_LIBRARY_PATH, and "
     "install "
     "NVIDIA's driver."},
    {35, READKV_UNAVAILABLE, "The driver is too old. Update it."},
    {46, READKV_UNAVAILABLE,
     "The GPU is busy, or its compute mode excludes this process. Stop the process that holds it, "
     "select another GPU, or check the compute mode with nvidia-smi."},
    {100, READKV_UNAVAILABLE, "No GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES."},
    {221, READKV_UNAVAILABLE,
     "The driver's PTX compiler is missing. Install libnvidia-ptxjitcompiler, or give the "
     "container the driver's compute libraries."},
    {222, READKV_UNAVAILABLE, "The driver is too old for this PTX. Update it."},
    {223, READKV_UNAVAILABLE, "Compiling PTX is disabled. Unset CUDA_DISABLE_PTX_JIT."},
    {700, READKV_DEVICE_ERROR,
     "This or earlier work accessed an invalid address, so the CUDA context is invalid; restart "
     "the process. Check that every array is on the plan's device."},
    {802, READKV_UNAVAILABLE,
     "A system service is not ready. On a machine with NVSwitch, start nvidia-fabricmanager of the "
     "driver's version."},
    {803, READKV_UNAVAILABLE,
     "That library does not match the kernel's driver module. Reboot, or reinstall the driver."},
    {804, READKV_UNAVAILABLE,
     "That library is a forward-compatibility driver, which this GPU does not support. Remove the "
     "cuda-compat directory from the library path, or update the host's driver."},
    {900, READKV_DEVICE_ERROR,
     "A stream is being captured. Create plans, profiles and memory before the capture begins."},
};

} // namespace

// The bare name libcuda.so often finds the toolkit's stub.
Driver::Driver()
    : library(getEnvironmentVariable("READKV_CUDA_DRIVER").value_or("libcuda.so.1"),
              "the CUDA driver",
              "Install NVIDIA's driver, release 450 or later, or use the device \"cpu\".") {
  init(0);
  int number = 0;
  getVersion(&number);
  if (number < kMinDriverVersion)
    fail(READKV_UNAVAILABLE, "the driver {} supports CUDA {}, but ReadKV needs 11.0. Update it.",
         getPath(), formatVersion());
}

std::string Driver::getPath() const {
  Dl_info symbol{};
  dladdr(reinterpret_cast<void *>(init.unchecked), &symbol);
  return symbol.dli_fname;
}

std::string Driver::formatVersion() const {
  int number = 0;
  if (getVersion.unchecked(&number) != 0)
    return "unknown";
  return fmt::format("{}.{}", number / 1000, number % 1000 / 10);
}

void Driver::failWith(Result result, std::string_view action, std::string_view log) const {
  const char *name = nullptr;
  getErrorName.unchecked(result, &name);
  std::string message = fmt::format("{} failed with {} ({}) in the driver {}, for CUDA {}.", action,
                                    name ? name : "an error", result, getPath(), formatVersion());
  const auto *known = std::ranges::find(kKnownFailures, result, &KnownFailure::result);
  const bool isKnown = known != std::end(kKnownFailures);
  if (isKnown)
    message.append(" ").append(known->advice);
  if (!log.empty())
    message.append("\n").append(log);
  throw Error(isKnown ? known->status : READKV_DEVICE_ERROR, message);
}

} // namespace readkv::cuda
