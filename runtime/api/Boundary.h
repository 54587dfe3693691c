// The handles of the C API, and the argument checks and exception translation of its functions.
#pragma once

#include "cache/DeviceResources.h"
#include "file/Archive.h"
#include "plan/Plan.h"
#include "support/Error.h"

#include <cstring>

struct readkv_device : readkv::DeviceResources {
  explicit readkv_device(const std::shared_ptr<readkv::Device> &device)
      : DeviceResources(device), name(device->getName()) {}

  std::string name;
};

struct readkv_archive {
  explicit readkv_archive(readkv::Archive content);
  readkv_archive(const readkv_archive &) = delete;

  const readkv::Archive archive;
  /// Points into `archive`.
  std::vector<readkv_archive_tensor> tensors;
};

struct readkv_plan : readkv::Plan {
  using Plan::Plan;
};

struct readkv_kernel {
  std::shared_ptr<const readkv::Kernel> kernel;
};

namespace readkv {

/// Converts the current exception to a status, and sets this thread's error message.
readkv_status reportCurrentException() noexcept;

/// Runs `body`, so that no exception leaves the C API.
template <class Body>
readkv_status translateExceptions(Body body) noexcept try {
  body();
  return READKV_OK;
} catch (...) {
  return reportCurrentException();
}

template <class T>
T &requireNonNull(T *pointer, std::string_view name) {
  if (!pointer)
    fail(READKV_INVALID_ARGUMENT, "{} must not be null", name);
  return *pointer;
}

template <class T>
std::span<T> requireSpan(T *pointer, size_t count, std::string_view name) {
  return {count == 0 ? pointer : &requireNonNull(pointer, name), count};
}

/// Sets an output parameter to null, which it remains if the call fails, and returns it.
template <class T>
T *&resetOutput(T **output, std::string_view name) {
  return requireNonNull(output, name) = nullptr;
}

/// The size of each struct in the first release that has it, from 0.2.0 on. A new field must start
/// at or after the previous sizeof, and never in its trailing padding.
template <class Options>
inline constexpr size_t kMinOptionsSize = 0;
template <>
inline constexpr size_t kMinOptionsSize<readkv_device_options> = 32;
template <>
inline constexpr size_t kMinOptionsSize<readkv_profile_options> = 56;
template <>
inline constexpr size_t kMinOptionsSize<readkv_plan_options> = 80;
template <>
inline constexpr size_t kMinOptionsSize<readkv_append_options> = 464;
template <>
inline constexpr size_t kMinOptionsSize<readkv_attend_options> = 952;
template <>
inline constexpr size_t kMinOptionsSize<readkv_managed_cache_options> = 72;

inline readkv_profile_options getProfileDefaults() {
  readkv_profile_options defaults{};
  defaults.token_scales = 1;
  return defaults;
}

/// The caller's options, with `defaults` for the fields that its older header did not have.
template <class Options>
Options resolveOptions(const Options *options, Options defaults) {
  constexpr size_t minSize = kMinOptionsSize<Options>;
  static_assert(minSize > 0 && minSize <= sizeof(Options));
  require(options != nullptr, "options must not be null");
  size_t size = 0;
  std::memcpy(&size, options, sizeof size);
  require(
      size >= minSize && size <= sizeof(Options) && size % alignof(Options) == 0,
      "options.size must be a multiple of {} from {} to {}, but is {}. Fill the struct with its "
      "init function, and use a library that is no older than the program's readkv.h.",
      alignof(Options), minSize, sizeof(Options), size);
  std::memcpy(&defaults, options, size);
  return defaults;
}

/// Writes no more than the caller's `size` bytes, which another version of the header may give.
template <class Options>
void initOptions(Options *options, size_t size, Options defaults) {
  defaults.size = size;
  if (options)
    std::memcpy(options, &defaults, std::min(size, sizeof defaults));
}

} // namespace readkv
