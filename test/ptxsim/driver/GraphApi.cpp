// Stream capture and graphs. A graph is the ordered list of one stream's operations: events do not
// join other streams to a capture. Launch limits are checked at capture time.
#include "driver/Driver.h"

#include <utility>

using namespace ptxsim;

namespace {

// CUstreamCaptureStatus
enum CaptureStatus : uint8_t { None, Active, Invalidated };

} // namespace

/// Every capture mode behaves as CU_STREAM_CAPTURE_MODE_GLOBAL.
PTXSIM_EXPORT int cuStreamBeginCapture_v2(void *stream, int /*mode*/) {
  return runResourceCall(__func__, [&](Resources &resources) {
    require(!isDefaultStream(stream), Status::CaptureUnsupported);
    require(!resources.streams[stream].capture, Status::IllegalState);
    resources.streams[stream].capture.emplace();
  });
}

PTXSIM_EXPORT int cuStreamEndCapture(void *stream, void **graph) {
  return runResourceCall(__func__, [&](Resources &resources) {
    requireOutput(graph) = nullptr;
    std::optional<Capture> capture = std::exchange(resources.streams[stream].capture, std::nullopt);
    if (!capture)
      throw Error(Status::IllegalState);
    require(!capture->invalidated, Status::CaptureInvalidated);
    *graph = resources.graphs.add(std::move(capture->graph));
  });
}

PTXSIM_EXPORT int cuStreamIsCapturing(void *stream, int *status) {
  return runResourceCall(__func__, [&](Resources &resources) {
    const Capture *capture = resources.findCapture(stream);
    requireOutput(status) = !capture ? None : capture->invalidated ? Invalidated : Active;
  });
}

PTXSIM_EXPORT int cuGraphDestroy(void *graph) {
  return runResourceCall(__func__, [&](Resources &resources) { resources.graphs.remove(graph); });
}

PTXSIM_EXPORT int cuGraphInstantiateWithFlags(void **executable, void *graph,
                                              unsigned long long /*flags*/) {
  return runResourceCall(__func__, [&](Resources &resources) {
    requireOutput(executable) = resources.executables.add(resources.graphs[graph]);
  });
}

PTXSIM_EXPORT int cuGraphExecDestroy(void *executable) {
  return runResourceCall(__func__,
                         [&](Resources &resources) { resources.executables.remove(executable); });
}

PTXSIM_EXPORT int cuGraphLaunch(void *executable, void *stream) {
  return runResourceCall(__func__, [&](Resources &resources) {
    for (const StreamOperation &operation : resources.executables[executable])
      resources.submit(stream, operation);
  });
}
