#include "checks/Harness.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

namespace checks {
namespace {

class Vectors : public DeviceTest {
protected:
  /// The values are small integers, so every type computes with them exactly.
  template <class T>
  static void expectCombined(const char *name) {
    constexpr int kCount = 32 * 8;
    std::vector<int> in;
    for (const uint32_t word : generateRandomWords(3 * kCount))
      in.push_back(static_cast<int>(word % 19) - 9);
    const int *a = in.data(), *b = a + kCount, *c = b + kCount;
    std::vector<float> expected(kCount);
    for (int i = 0; i < kCount; ++i)
      expected[i] = static_cast<float>((a[i] < c[i] ? a[i] * b[i] : -b[i]) +
                                       std::max({a[i ^ 7], b[i ^ 7], c[i ^ 7]}) - c[i]);

    readkv_ptxsim_set_chip("sm_100");
    for (const char *file : {"VectorsSm80", "VectorsSm100"}) {
      const Buffer<T> out(kCount);
      checkResult(launchKernel(getFunction(loadPtxFile(file), name), {},
                               Buffer(std::vector<T>(in.begin(), in.end())), out));
      const std::vector<T> results = out.read();
      EXPECT_EQ(std::vector<float>(results.begin(), results.end()), expected) << file;
    }
  }
};

TEST_F(Vectors, Float) { expectCombined<float>("f32"); }
TEST_F(Vectors, Half) { expectCombined<__half>("f16"); }
TEST_F(Vectors, BFloat) { expectCombined<__nv_bfloat16>("bf16"); }
TEST_F(Vectors, Bytes) { expectCombined<int8_t>("s8"); }
TEST_F(Vectors, Shorts) { expectCombined<int16_t>("s16"); }
TEST_F(Vectors, Longs) { expectCombined<int64_t>("s64"); }

} // namespace
} // namespace checks
