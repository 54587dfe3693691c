#include "checks/Harness.h"

namespace checks {
namespace {

class GlobalRaces : public DeviceTest {
protected:
  GlobalRaces() { readkv_ptxsim_check_global_races(1); }
  ~GlobalRaces() override { readkv_ptxsim_check_global_races(0); }

  /// Runs two blocks of one thread, with the block's index in %r1.
  static CUresult runTwoBlocks(const std::string &body) {
    const Buffer<uint32_t> words(std::vector<uint32_t>(4));
    return launchKernel(compileKernel("mov.u32 %r1, %ctaid.x;" + body), {2, 1}, words.address);
  }
};

TEST_F(GlobalRaces, NeedAWriteToTheSameByte) {
  EXPECT_EQ(runTwoBlocks("st.global.u32 [%rd0], %r1;"), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(runTwoBlocks("mad.wide.u32 %rd2, %r1, 1, %rd0; st.global.u8 [%rd2], %r1;"),
            CUDA_SUCCESS);
  EXPECT_EQ(runTwoBlocks("ld.global.u32 %r2, [%rd0]; red.global.add.u32 [%rd0], 1;"), CUDA_SUCCESS);
}

TEST_F(GlobalRaces, AreAvoidedByAFenceOnEachSideOfAnAtomic) {
  const auto readInLastBlock = [](const std::string &before, const std::string &after) {
    return runTwoBlocks("mad.wide.u32 %rd2, %r1, 4, %rd0; st.global.u32 [%rd2], 1;" + before +
                        "atom.global.add.u32 %r2, [%rd0+8], 1;" + after +
                        "setp.eq.u32 %p0, %r2, 1; @%p0 ld.global.u64 %rd3, [%rd0];");
  };
  EXPECT_EQ(readInLastBlock("membar.gl;", "membar.gl;"), CUDA_SUCCESS);
  EXPECT_EQ(readInLastBlock("membar.cta;", "membar.gl;"), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(readInLastBlock("membar.gl;", ""), CUDA_ERROR_LAUNCH_FAILED);
}

} // namespace
} // namespace checks
