#include "api/Boundary.h"

#include <cerrno>

namespace readkv {
namespace {

constexpr const char *kOutOfMemory = "out of host memory";

thread_local std::string messageStorage;
thread_local const char *message = "";

readkv_status setLastError(readkv_status status, const char *text) noexcept {
  try {
    messageStorage = text;
    message = messageStorage.c_str();
  } catch (const std::bad_alloc &) {
    message = kOutOfMemory;
  }
  return status;
}

} // namespace

readkv_status reportCurrentException() noexcept try { throw; } catch (const Error &error) {
  setLastError(error.status, error.what());
  errno = error.errorNumber;
  return error.status;
} catch (const std::bad_alloc &) {
  return setLastError(READKV_OUT_OF_MEMORY, kOutOfMemory);
} catch (const std::exception &error) {
  return setLastError(READKV_INTERNAL_ERROR, error.what());
} catch (...) {
  return setLastError(READKV_INTERNAL_ERROR, "a callback threw an exception");
}

} // namespace readkv

const char *readkv_last_error() { return readkv::message; }
