#include "checks/Harness.h"

namespace checks {
namespace {

class Counters : public DeviceTest {
protected:
  /// The instructions that wrapInModule adds.
  static constexpr int kWrapperInstructions = 4;

  static nlohmann::json runAndGetStatistics(const std::string &body, LaunchShape shape = {}) {
    return runAndGetStatistics(body, shape, Buffer<uint32_t>(1024));
  }
  static nlohmann::json runAndGetStatistics(const std::string &body, LaunchShape shape,
                                            Buffer<uint32_t> data) {
    readkv_ptxsim_reset_stats();
    checkResult(launchKernel(compileKernel(body), shape, data));
    return getStatistics();
  }

  static int countBankConflicts(int stride, const std::string &load) {
    const nlohmann::json stats =
        runAndGetStatistics(".shared .align 16 .b8 s[8192]; mov.b32 %r1, s; mad.lo.s32 %r1, %r0, " +
                            std::to_string(stride) + ", %r1;" + load + ", [%r1];");
    EXPECT_EQ(stats["shared_accesses"], 1);
    return stats["shared_bank_conflicts"];
  }
};

TEST_F(Counters, CountsWarpAndThreadInstructions) {
  const nlohmann::json stats = runAndGetStatistics("bar.sync 0;", {3, 40});
  EXPECT_EQ(stats["launches"], 1);
  EXPECT_EQ(stats["overlapped_launches"], 0);
  EXPECT_EQ(stats["blocks"], 3);
  EXPECT_EQ(stats["instructions"], 3 * 2 * (kWrapperInstructions + 1));
  EXPECT_EQ(stats["thread_instructions"], 3 * 40 * (kWrapperInstructions + 1));
  EXPECT_EQ(stats["kernels"]["k"]["instructions"], stats["instructions"]);
}

TEST_F(Counters, LanesReconvergeForAnyBlockOrder) {
  const nlohmann::json stats = runAndGetStatistics(R"(
      setp.lt.u32 %p1, %r0, 5; @%p1 bra cold;
      join: add.s32 %r1, %r0, 1; add.s32 %r1, %r1, 1; bra done;
      cold: bra join;
      done:)");
  EXPECT_EQ(stats["instructions"], kWrapperInstructions + 6);
}

TEST_F(Counters, LanesReconvergeAfterALoop) {
  const nlohmann::json stats = runAndGetStatistics(R"(
      bra loop;
      after: add.s32 %r1, %r0, 1; bra done;
      loop: setp.eq.s32 %p1, %r0, 0; @%p1 bra after; sub.s32 %r0, %r0, 1; bra loop;
      done:)");
  EXPECT_EQ(stats["instructions"], kWrapperInstructions + 1 + 31 * 4 + 2 + 2);
}

TEST_F(Counters, SectorsOfAWarpRequest) {
  EXPECT_EQ(runAndGetStatistics("ld.global.b32 %r1, [%rd0];")["global_load_sectors"], 1);
  EXPECT_EQ(runAndGetStatistics("ld.global.b32 %r1, [%rd1];")["global_load_sectors"], 4);
  EXPECT_EQ(runAndGetStatistics("ld.global.b32 %r1, [%rd1+4];")["global_load_sectors"], 5);
  const nlohmann::json scattered =
      runAndGetStatistics("mad.wide.u32 %rd2, %r0, 64, %rd0; st.global.b8 [%rd2], 0;");
  EXPECT_EQ(scattered["global_store_sectors"], 32);
  EXPECT_EQ(scattered["global_load_sectors"], 0);
}

TEST_F(Counters, CountsLoadsInTheWatchedRange) {
  const Buffer<uint32_t> data(64);
  readkv_ptxsim_watch(data.address + 64, 96);
  const nlohmann::json stats = runAndGetStatistics("ld.global.b32 %r1, [%rd1];", {5, 64}, data);
  EXPECT_EQ(stats["global_load_sectors"], 5 * 8);
  EXPECT_EQ(stats["watched_load_sectors"], 5 * 3);
  EXPECT_EQ(stats["watched_unique_sectors"], 3);
}

TEST_F(Counters, CountsOverlappedLaunches) {
  Buffer<uint32_t> data(8);
  void *parameters[] = {&data.address};
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  const CUlaunchConfig config{3, 2, 1, 8, 1, 1, 0, nullptr, &attribute, 1};
  CUfunction kernel = compileKernel("st.global.b32 [%rd1], %r0;");
  for (const int allowed : {0, 1}) {
    attribute.value.programmaticStreamSerializationAllowed = allowed;
    checkResult(cuLaunchKernelEx(&config, kernel, parameters, nullptr));
    EXPECT_EQ(getStatistics()["overlapped_launches"], allowed);
  }
  EXPECT_EQ(getStatistics()["blocks"], 2 * 6);
  EXPECT_EQ(data.read()[7], 7);

  attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  EXPECT_EQ(cuLaunchKernelEx(&config, kernel, parameters, nullptr), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Counters, BytesInFlightAtAWait) {
  const nlohmann::json stats = runAndGetStatistics(R"(
      .shared .align 4 .b8 s[256]; mov.b32 %r1, s; mad.lo.s32 %r1, %r0, 4, %r1;
      cp.async.ca.shared.global [%r1], [%rd1], 4; cp.async.commit_group;
      cp.async.ca.shared.global [%r1+128], [%rd1], 4; cp.async.commit_group;
      cp.async.wait_group 1; cp.async.wait_group 0;)");
  EXPECT_EQ(stats["copy_waits"], 2);
  EXPECT_EQ(stats["copy_bytes_at_waits"], 256 + 128);
}

TEST_F(Counters, BankConflicts) {
  EXPECT_EQ(countBankConflicts(0, "ld.shared.b32 %r2"), 0);
  EXPECT_EQ(countBankConflicts(1, "ld.shared.u8 %r2"), 0);
  EXPECT_EQ(countBankConflicts(4, "ld.shared.b32 %r2"), 0);
  EXPECT_EQ(countBankConflicts(8, "ld.shared.b32 %r2"), 1);
  EXPECT_EQ(countBankConflicts(128, "ld.shared.b32 %r2"), 31);
  EXPECT_EQ(countBankConflicts(132, "ld.shared.b32 %r2"), 0);
  EXPECT_EQ(countBankConflicts(16, "ld.shared.v4.b32 {%r2, %r3, %r4, %r5}"), 0);
  EXPECT_EQ(countBankConflicts(128, "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}"), 2 * 7);
}

} // namespace
} // namespace checks
