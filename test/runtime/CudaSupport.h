// The caller's side of the CUDA driver, which the simulator provides.
#pragma once

#include "Control.h"
#include "Support.h"

extern "C" {
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuCtxGetCurrent(void **context);
int cuCtxSetCurrent(void *context);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamDestroy_v2(void *stream);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags);
int cuGraphLaunch(void *executable, void *stream);
}

/// The simulator's counters for `body` alone.
inline Json collectStatistics(const std::function<void()> &body) {
  readkv_ptxsim_reset_stats();
  body();
  return Json::parse(readkv_ptxsim_stats());
}

inline std::vector<std::string> recordDriverCalls(const std::function<void()> &body) {
  std::vector<std::string> names;
  const Json statistics = collectStatistics(body);
  for (const auto &call : statistics.at("driver_calls").items())
    names.push_back(call.key());
  return names;
}

inline void *getCurrentContext() {
  void *context = nullptr;
  EXPECT_EQ(cuCtxGetCurrent(&context), 0);
  return context;
}

/// Makes the primary context of GPU 0 current, as a framework does, and opens a stream there.
struct CallerContext {
  CallerContext() {
    checkStatus(tryOpenDevice("cuda")); // Starts the driver.
    EXPECT_EQ(cuDevicePrimaryCtxRetain(&handle, 0), 0);
    EXPECT_EQ(cuCtxSetCurrent(handle), 0);
    EXPECT_EQ(cuStreamCreate(&stream, 0), 0);
  }
  CallerContext(const CallerContext &) = delete;
  ~CallerContext() {
    cuCtxSetCurrent(nullptr);
    cuDevicePrimaryCtxRelease_v2(0);
  }

  /// An executable graph of the work that `body` queues on the stream. Null if `body` invalidates
  /// the capture.
  void *capture(const std::function<void()> &body) const {
    void *graph = nullptr;
    void *executable = nullptr;
    EXPECT_EQ(cuStreamBeginCapture_v2(stream, 0), 0);
    body();
    if (cuStreamEndCapture(stream, &graph) == 0)
      cuGraphInstantiateWithFlags(&executable, graph, 0);
    return executable;
  }

  void *handle = nullptr;
  void *stream = nullptr;
};

/// A test that may change the simulator's settings.
class Cuda : public testing::Test {
protected:
  ~Cuda() override {
    readkv_ptxsim_set_chip("sm_90");
    readkv_ptxsim_set_driver_version(13000);
    readkv_ptxsim_set_device_count(1);
    readkv_ptxsim_set_stub(0);
  }
};
