#include "checks/Harness.h"

#include <cuda_fp16.h>

#include <algorithm>
#include <functional>
#include <numeric>

namespace checks {
namespace {

constexpr uint32_t kThreads = 128;

class Cooperation : public DeviceTest {
protected:
  /// Checks every thread's output word, under several warp schedules.
  void expectOutput(const char *name, const std::function<uint32_t(uint32_t thread)> &getExpected,
                    LaunchShape shape = {1, kThreads}) const {
    std::vector<uint32_t> expected(kThreads);
    for (uint32_t thread = 0; thread < kThreads; ++thread)
      expected[thread] = getExpected(thread);
    CUfunction function = getFunction(loadPtxFile("Cooperation"), name);
    for (int repeat = 0; repeat < 8; ++repeat) {
      const Buffer<uint32_t> out(kThreads);
      checkResult(launchKernel(function, shape, Buffer(in), out));
      ASSERT_EQ(out.read(), expected);
    }
  }

  uint32_t sumInputs(uint32_t first, uint32_t count) const {
    return std::accumulate(in.begin() + first, in.begin() + first + count, 0U);
  }

  const std::vector<uint32_t> in = generateRandomWords(kThreads);
};

TEST_F(Cooperation, CubBlockScan) {
  expectOutput("blockScan", [&](uint32_t t) { return sumInputs(0, t + 1); });
}

TEST_F(Cooperation, CubRadixSort) {
  std::vector<uint32_t> sorted = in;
  std::sort(sorted.begin(), sorted.end());
  expectOutput("blockSort", [&](uint32_t t) { return sorted[t]; }, {1, kThreads / 4});
}

TEST_F(Cooperation, CubWarpReduce) {
  expectOutput("sumGroupsOfEight", [&](uint32_t t) { return sumInputs(t / 8 * 8, 8); });
}

TEST_F(Cooperation, Shuffles) {
  expectOutput("shuffles", [&](uint32_t t) {
    return in[t % 16 >= 3 ? t - 3 : t] + 3 * in[t % 8 < 3 ? t + 5 : t] + 5 * in[t ^ 9] +
           7 * in[t / 32 * 32 + in[t] % 32];
  });
}

TEST_F(Cooperation, PartialMasks) {
  expectOutput("partialMasks", [&](uint32_t t) -> uint32_t {
    int32_t lowestOdd = INT32_MAX;
    uint32_t matches = 0;
    bool any = false;
    for (uint32_t lane = 0; lane < 32; ++lane) {
      const uint32_t other = in[t / 32 * 32 + lane];
      if (other % 2)
        lowestOdd = std::min(lowestOdd, static_cast<int32_t>(other));
      matches |= uint32_t{other % 8 == in[t] % 8} << lane;
      any |= other % 16 == 0;
    }
    return in[t] % 2 ? lowestOdd : matches + any;
  });
}

TEST_F(Cooperation, BarrierAfterUnevenLoop) {
  expectOutput("unevenLoop",
               [&](uint32_t t) { return sumInputs(0, in[(kThreads - 1 - t) ^ 1] % 19); });
}

TEST_F(Cooperation, BarrierAfterEarlyExit) {
  expectOutput("earlyExit", [&](uint32_t t) { return t < 40 ? in[39 - t] : 0; });
}

TEST_F(Cooperation, WarpBarriersInDifferentBranches) {
  expectOutput("warpBarrierInBranches", [&](uint32_t t) { return t % 2 ? 0 : in[t + 1]; });
}

TEST_F(Cooperation, ReductionsAtBarriers) {
  const auto count = std::count_if(in.begin(), in.end(), [](uint32_t x) { return x % 3 == 0; });
  expectOutput("countAtBarrier", [&](uint32_t) { return count + 1000; });
}

TEST_F(Cooperation, NamedBarriers) {
  expectOutput("namedBarriers", [&](uint32_t t) { return in[t ^ 32]; });
}

TEST_F(Cooperation, AtomicsInDynamicSharedMemory) {
  std::vector<uint32_t> bins(kThreads);
  for (const uint32_t x : in) {
    ++bins[x % 16];
    bins[16 + x % 16] = std::max(bins[16 + x % 16], x);
  }
  expectOutput("histogram", [&](uint32_t t) { return bins[t]; }, {1, kThreads, 4 * kThreads});
}

TEST_F(Cooperation, GenericPointers) {
  expectOutput("genericPointers",
               [&](uint32_t t) { return std::array{in[t], 7U, 5 + t % 2}[in[t] % 3]; });
}

TEST_F(Cooperation, ConstantMemory) {
  expectOutput("constants", [&](uint32_t t) { return in[t] % 5 * (in[t] % 5); });
}

TEST_F(Cooperation, AsyncPipelineWithZeroFill) {
  expectOutput("pipeline", [&](uint32_t t) {
    return in[t] + (in[t] & 0xffffff) + (in[t] & 0xffff) + (in[t] & 0xff);
  });
}

TEST_F(Cooperation, LastBlockMerges) {
  struct Totals {
    uint64_t wide = 0;
    float real = 0;
    __half2 halves = __floats2half2_rn(0, 0);
    uint32_t product = 1;
    uint32_t arrived = 0;
    uint32_t merged = 0;
  };
  const Buffer buffer(std::vector<Totals>(1));
  checkResult(launchKernel(getFunction(loadPtxFile("Cooperation"), "lastBlockMerges"), {10, 64},
                           Buffer<uint32_t>(10), buffer));
  const Totals totals = buffer.read()[0];
  EXPECT_EQ(totals.wide, uint64_t{640} << 31);
  EXPECT_EQ(totals.real, 160);
  EXPECT_EQ(__low2float(totals.halves), 10);
  EXPECT_EQ(__high2float(totals.halves), -20);
  EXPECT_EQ(totals.product, 59049U);
  EXPECT_EQ(totals.arrived, 0U);
  EXPECT_EQ(totals.merged, 45U);
}

TEST_F(Cooperation, ThreeDimensionsAndAStructParameter) {
  struct {
    int8_t offset = -3;
    uint32_t factors[3] = {2, 3, 5};
  } scale;
  constexpr uint32_t kBlockSize = 5 * 3 * 4;
  Buffer<uint32_t> out(2 * 3 * 4 * kBlockSize);
  void *parameters[] = {&out.address, &scale};
  checkResult(cuLaunchKernel(getFunction(loadPtxFile("Cooperation"), "coordinates"), 2, 3, 4, 5, 3,
                             4, 0, nullptr, parameters, nullptr));
  std::vector<uint32_t> expected(out.size);
  for (uint32_t i = 0; i < out.size; ++i)
    expected[i] = i % kBlockSize % 32 * scale.factors[i % 3] - 3;
  EXPECT_EQ(out.read(), expected);
}

} // namespace
} // namespace checks
