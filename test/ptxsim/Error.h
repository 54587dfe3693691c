#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ptxsim {

/// The CUresult values that the simulator returns, apart from injected errors.
enum class Status : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  StubLibrary = 34,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidContext = 201,
  InvalidPtx = 218,
  UnsupportedPtxVersion = 222,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  IllegalAddress = 700,
  LaunchTimeout = 702,
  ContextIsDestroyed = 709,
  IllegalInstruction = 715,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  CaptureImplicit = 906,
  Unknown = 999,
};

/// Fails a driver call. A nonempty message is printed to stderr.
struct Error : std::runtime_error {
  explicit Error(Status status, const std::string &message = "")
      : std::runtime_error(message), status(status) {}
  Status status;
};

/// Aborts a kernel. The scheduler adds the source location and rethrows it as an Error. Unlike on a
/// GPU, the context stays usable.
struct Fault : Error {
  Fault(Status status, int lane, const std::string &cause) : Error(status, cause), lane(lane) {}
  int lane;
};

[[noreturn]] inline void rejectPtx(uint32_t line, const std::string &reason) {
  throw Error(Status::InvalidPtx, "PTX line " + std::to_string(line) + ": " + reason);
}

inline std::string quoteText(std::string_view text) { return "'" + std::string(text) + "'"; }

} // namespace ptxsim
