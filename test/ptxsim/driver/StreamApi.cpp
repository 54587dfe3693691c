// Streams and events. Operations that are not captured complete before their call returns, so a
// missing dependency between streams is not detected.
#include "driver/Driver.h"

using namespace ptxsim;

namespace {

constexpr unsigned kDisableTiming = 2;
constexpr unsigned kNonBlocking = 1;

} // namespace

PTXSIM_EXPORT int cuStreamCreate(void **stream, unsigned flags) {
  return runResourceCall(__func__, [&](Resources &resources) {
    requireOutput(stream) =
        resources.streams.add(Stream{(flags & kNonBlocking) == 0, std::nullopt});
  });
}

PTXSIM_EXPORT int cuStreamDestroy_v2(void *stream) {
  return runResourceCall(__func__, [&](Resources &resources) { resources.streams.remove(stream); });
}

PTXSIM_EXPORT int cuStreamSynchronize(void *stream) {
  return runResourceCall(__func__, [&](Resources &resources) {
    resources.findCapture(stream);
    resources.requireNoCapture();
  });
}

PTXSIM_EXPORT int cuStreamWaitEvent(void *stream, void *event, unsigned /*flags*/) {
  return runResourceCall(__func__, [&](Resources &resources) {
    resources.findCapture(stream);
    resources.events[event];
  });
}

PTXSIM_EXPORT int cuEventCreate(void **event, unsigned flags) {
  return runResourceCall(__func__, [&](Resources &resources) {
    requireOutput(event) = resources.events.add(Event{(flags & kDisableTiming) == 0});
  });
}

PTXSIM_EXPORT int cuEventDestroy_v2(void *event) {
  return runResourceCall(__func__, [&](Resources &resources) { resources.events.remove(event); });
}

PTXSIM_EXPORT int cuEventRecord(void *event, void *stream) {
  return runResourceCall(__func__, [&](Resources &resources) {
    resources.findCapture(stream);
    resources.events[event].recorded = true;
  });
}

PTXSIM_EXPORT int cuEventSynchronize(void *event) {
  return runResourceCall(__func__, [&](Resources &resources) {
    resources.events[event];
    resources.requireNoCapture();
  });
}

/// Always zero, so that the interpreter's time is not mistaken for a GPU's.
PTXSIM_EXPORT int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
  return runResourceCall(__func__, [&](Resources &resources) {
    for (void *event : {start, end})
      require(resources.events[event].timed && resources.events[event].recorded,
              Status::InvalidHandle);
    requireOutput(milliseconds) = 0;
  });
}

/// CUDA 13's cuda.h maps cuEventElapsedTime to this symbol.
PTXSIM_EXPORT int cuEventElapsedTime_v2(float *milliseconds, void *start, void *end) {
  return cuEventElapsedTime(milliseconds, start, end);
}
