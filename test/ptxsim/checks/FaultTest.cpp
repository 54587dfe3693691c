// The errors that the simulator detects: invalid accesses, races, hangs and unsupported PTX.
#include "checks/Harness.h"

#include <algorithm>
#include <set>

namespace checks {
namespace {

constexpr uint32_t kPoison = 0xffffffff;

class Faults : public DeviceTest {
protected:
  /// Stores the launch's stderr output in `message`.
  template <class... Arguments>
  CUresult launchCapturingStderr(CUfunction function, LaunchShape shape, Arguments... arguments) {
    testing::internal::CaptureStderr();
    const CUresult result = launchKernel(function, shape, arguments...);
    message = testing::internal::GetCapturedStderr();
    return result;
  }

  CUresult runKernel(const char *name, int argument, LaunchShape shape = {1, 1}) {
    return launchCapturingStderr(loadKernel(name), shape,
                                 Buffer<uint32_t>(shape.threads > 1 ? 64 : 8), argument);
  }
  CUresult runPtx(const std::string &body, LaunchShape shape = {}) {
    return launchCapturingStderr(compileKernel(body), shape, Buffer<uint32_t>(64));
  }
  static CUfunction loadKernel(const char *name) {
    return getFunction(loadPtxFile("Faults"), name);
  }

  testing::AssertionResult messageContains(const char *text) const {
    return testing::AssertionResult(message.find(text) != std::string::npos) << message;
  }

  std::string message;
};

TEST_F(Faults, EverySpaceHasExactBoundsAndAlignment) {
  for (const char *name : {"loadGlobal", "storeGlobal", "loadShared", "loadDynamicShared",
                           "loadLocal", "loadConstant"}) {
    SCOPED_TRACE(name);
    const LaunchShape shape{1, 1, 32};
    EXPECT_EQ(runKernel(name, 28, shape), CUDA_SUCCESS);
    EXPECT_EQ(runKernel(name, 32, shape), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(runKernel(name, -4, shape), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(runKernel(name, 2, shape), CUDA_ERROR_MISALIGNED_ADDRESS);
  }
}

TEST_F(Faults, MessageHasKernelLineThreadAndCause) {
  EXPECT_EQ(runPtx("st.global.u32 [%rd1], 0;", {1, 65}), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_TRUE(
      messageContains("kernel k, PTX line 7, block (0,0,0), thread (64,0,0): global store of 4"));
  EXPECT_TRUE(messageContains("offset 256 from an allocation of 256 bytes"));
  EXPECT_EQ(std::count(message.begin(), message.end(), '\n'), 1);
}

TEST_F(Faults, FreedAndHostPointersAreIllegalAddresses) {
  const Buffer<uint32_t> freed(8);
  checkResult(cuMemFree(freed.address));
  const Buffer<uint32_t> successor(8);
  EXPECT_EQ(launchCapturingStderr(loadKernel("storeGlobal"), {}, freed, 0),
            CUDA_ERROR_ILLEGAL_ADDRESS);
  uint32_t host = 0;
  EXPECT_EQ(launchCapturingStderr(loadKernel("storeGlobal"), {}, &host, 0),
            CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Faults, VectorAccessesAreAlignedToTheirSize) {
  EXPECT_EQ(runPtx("ld.global.v4.b32 {%r1, %r2, %r3, %r4}, [%rd0+8];"),
            CUDA_ERROR_MISALIGNED_ADDRESS);
}

TEST_F(Faults, UninitializedStorageIsPoisonInEveryBlock) {
  const Buffer<uint32_t> untouched(1);
  EXPECT_EQ(untouched.read()[0], kPoison);

  // Each block writes zeros, which the next block must not observe.
  const Buffer observed(std::vector<uint32_t>(3, kPoison));
  checkResult(launchKernel(compileKernel(R"(.shared .b32 s; .local .b32 l;
      ld.shared.b32 %r1, [s]; ld.local.b32 %r2, [l];
      red.global.and.b32 [%rd0], %r1; red.global.and.b32 [%rd0+4], %r2;
      red.global.and.b32 [%rd0+8], %r3;
      mov.b32 %r3, 0; st.shared.b32 [s], %r3; st.local.b32 [l], %r3;)"),
                           {4, 1}, observed));
  EXPECT_EQ(observed.read(), std::vector(3, kPoison));
}

TEST_F(Faults, ShuffleFromOutsideTheMaskGivesPoison) {
  const Buffer<uint32_t> out(2);
  checkResult(launchKernel(
      compileKernel("shfl.sync.down.b32 %r1, %r0, 1, 31, 3; st.global.b32 [%rd1], %r1;"), {1, 2},
      out));
  EXPECT_EQ(out.read(), (std::vector{1U, kPoison}));
}

TEST_F(Faults, AsyncCopiesCompleteAtTheirWait) {
  const auto readAfterWait = [](int pendingGroups) {
    const Buffer data(std::vector<uint32_t>{10, 20});
    checkResult(launchKernel(loadKernel("readAfterWait"), {1, 1}, data, pendingGroups));
    return data.read();
  };
  EXPECT_EQ(readAfterWait(2), (std::vector{kPoison, kPoison}));
  EXPECT_EQ(readAfterWait(1), (std::vector{10U, kPoison}));
  EXPECT_EQ(readAfterWait(0), (std::vector{10U, 20U}));
}

TEST_F(Faults, AsyncCopyChecksOnlyTheBytesThatItReads) {
  const auto copyPastTheEnd = [&](const std::string &sourceSize) {
    return runPtx(".shared .align 16 .b8 s[16]; cp.async.cg.shared.global [s], [%rd0+256], 16, " +
                      sourceSize + ";",
                  {1, 1});
  };
  EXPECT_EQ(copyPastTheEnd("0"), CUDA_SUCCESS);
  EXPECT_EQ(copyPastTheEnd("1"), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Faults, SharedMemoryRaces) {
  enum Barrier { None, Warp, Block };
  const LaunchShape twoWarps{1, 64};
  EXPECT_EQ(runKernel("exchangeInWarp", None, twoWarps), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_TRUE(messageContains("race: read after a write"));
  EXPECT_EQ(runKernel("exchangeInWarp", Warp, twoWarps), CUDA_SUCCESS);
  EXPECT_EQ(runKernel("exchangeAcrossWarps", Warp, twoWarps), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(runKernel("exchangeAcrossWarps", Block, twoWarps), CUDA_SUCCESS);
  EXPECT_EQ(runKernel("overwriteAfterRead", false, twoWarps), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(runKernel("overwriteAfterRead", true, twoWarps), CUDA_SUCCESS);
  EXPECT_EQ(runKernel("waitAfterBarrier", 0, twoWarps), CUDA_ERROR_LAUNCH_FAILED);
}

TEST_F(Faults, NeighbouringBytesAndEqualValuesDoNotRace) {
  EXPECT_EQ(runPtx(".shared .b8 s[32]; mov.b32 %r1, s; add.s32 %r1, %r1, %r0;"
                   "st.shared.b8 [%r1], %r0;"),
            CUDA_SUCCESS);
  EXPECT_EQ(runPtx(".shared .b32 s; st.shared.b32 [s], 1; ld.shared.b32 %r1, [s];", {1, 64}),
            CUDA_SUCCESS);
  EXPECT_EQ(runPtx(".shared .b32 s; st.shared.b32 [s], %r0;"), CUDA_ERROR_LAUNCH_FAILED);
}

TEST_F(Faults, Deadlock) {
  EXPECT_EQ(runPtx("setp.lt.u32 %p1, %r0, 16; @%p1 bar.warp.sync -1; bar.sync 0;"),
            CUDA_ERROR_LAUNCH_TIMEOUT);
  EXPECT_TRUE(messageContains("deadlock"));
  EXPECT_EQ(runPtx("shr.u32 %r1, %r0, 5; bar.sync %r1;", {1, 64}), CUDA_ERROR_LAUNCH_TIMEOUT);
}

TEST_F(Faults, InfiniteLoop) {
  readkv_ptxsim_set_instruction_limit(10'000);
  EXPECT_EQ(runKernel("spin", 1), CUDA_ERROR_LAUNCH_TIMEOUT);
  EXPECT_TRUE(messageContains("instruction limit"));
}

TEST_F(Faults, IllegalInstructions) {
  EXPECT_EQ(runPtx("trap;"), CUDA_ERROR_LAUNCH_FAILED);
  for (const char *body : {
           "bar.warp.sync 1;",
           "setp.lt.u32 %p1, %r0, 16; @%p1 bar.sync 0; @!%p1 bar.sync 0;",
           "list: .branchtargets done; brx.idx %r0, list; done:",
           "setp.lt.u32 %p1, %r0, 16; @%p1 ret; .shared .align 16 .b8 s[16];"
           "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [s];",
       })
    EXPECT_EQ(runPtx(body), CUDA_ERROR_ILLEGAL_INSTRUCTION) << body;
}

TEST_F(Faults, ErrorLogNamesUnsupportedPtx) {
  const std::pair<const char *, const char *> cases[] = {
      {"wgmma.fence.sync.aligned;", "line 7: 'wgmma.fence.sync.aligned': unsupported instruction"},
      {"add.cc.u32 %r1, %r0, %r0;", "unsupported modifier .cc"},
      {"mov.u32 %r1, %clock;", "unknown name '%clock'"},
      {"add.u32 %r16, %r0, %r0;", "'%r16'"},
      {"add.u32 %r1, %rd0, %r0;", "'%rd0' does not fit"},
      {"add.u32 %r1, %r0;", "too few operands"},
      {"bra nowhere;", "unknown label 'nowhere'"},
      {"griddepcontrol.wait;", "needs .target sm_90"},
      {".tex .u64 t;", "unsupported directive '.tex'"},
      {".shared .b8 s[49153]; st.shared.b8 [s], 0;", "more than 48 KB"},
      {"{", "unexpected end"},
  };
  for (const auto &[body, reason] : cases) {
    char log[200] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, reinterpret_cast<void *>(sizeof log)};
    CUmodule module = nullptr;
    EXPECT_EQ(cuModuleLoadDataEx(&module, wrapInModule(body).c_str(), 2, options, values),
              CUDA_ERROR_INVALID_PTX);
    message = log;
    EXPECT_TRUE(messageContains(reason));
  }
}

TEST_F(Faults, TheSeedDeterminesTheSchedule) {
  for (const LaunchShape shape : {LaunchShape{8, 32}, LaunchShape{1, 256}}) {
    const auto recordOrder = [&](uint64_t seed) {
      readkv_ptxsim_set_seed(seed);
      const Buffer order(std::vector<uint32_t>(9));
      checkResult(launchKernel(loadKernel("recordOrder"), shape, order, 0));
      return order.read();
    };
    std::set<uint32_t> lastToArrive;
    for (uint64_t seed = 0; seed < 64; ++seed) {
      const std::vector<uint32_t> order = recordOrder(seed);
      EXPECT_EQ(order, recordOrder(seed));
      EXPECT_EQ(std::set(order.begin() + 1, order.end()).size(), 8U);
      lastToArrive.insert(order.back());
    }
    EXPECT_EQ(lastToArrive.size(), 8U);
  }
}

} // namespace
} // namespace checks
