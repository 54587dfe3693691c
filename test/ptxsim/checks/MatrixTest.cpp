#include "checks/Harness.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace checks {
namespace {

constexpr int kRows = 32;
constexpr int kDepth = 64;
constexpr LaunchShape kFourWarps{1, 128};

/// Any byte, or for floats multiples of 1/8 whose products and sums are all exact.
template <class T>
std::vector<T> generateMatrix(int size, uint32_t seed) {
  std::vector<T> values;
  for (const uint32_t word : generateRandomWords(size, seed)) {
    if constexpr (std::is_integral_v<T>)
      values.push_back(static_cast<T>(word >> 8));
    else
      values.push_back(static_cast<T>(static_cast<float>(static_cast<int8_t>(word)) / 8));
  }
  return values;
}

class Matrix : public DeviceTest {
protected:
  template <class A, class B, class C>
  static std::vector<C> runProduct(const char *name, const std::vector<A> &a,
                                   const std::vector<B> &b, const std::vector<C> &c) {
    const Buffer result(c);
    checkResult(launchKernel(getFunction(loadPtxFile("MatrixProducts"), name), kFourWarps,
                             Buffer(a), Buffer(b), result));
    return result.read();
  }

  template <class A, class B, class C>
  static void expectProduct(const char *name, bool transposed = false) {
    const auto a = generateMatrix<A>(kRows * kDepth, 1);
    const auto b = generateMatrix<B>(kRows * kDepth, 2);
    const auto c = generateMatrix<C>(kRows * kRows, 3);
    const auto getIndex = [&](int row, int k) {
      return transposed ? k * kRows + row : row * kDepth + k;
    };
    std::vector<C> expected = c;
    for (int m = 0; m < kRows; ++m)
      for (int n = 0; n < kRows; ++n)
        for (int k = 0; k < kDepth; ++k)
          expected[m * kRows + n] +=
              static_cast<C>(a[getIndex(m, k)]) * static_cast<C>(b[getIndex(n, k)]);
    EXPECT_EQ(runProduct(name, a, b, c), expected);
  }
};

TEST_F(Matrix, SignedBySigned) { expectProduct<int8_t, int8_t, int32_t>("s8s8"); }
TEST_F(Matrix, SignedByUnsigned) { expectProduct<int8_t, uint8_t, int32_t>("s8u8"); }
TEST_F(Matrix, UnsignedBySigned) { expectProduct<uint8_t, int8_t, int32_t>("u8s8"); }
TEST_F(Matrix, UnsignedByUnsigned) { expectProduct<uint8_t, uint8_t, int32_t>("u8u8"); }
TEST_F(Matrix, SaturatedInRange) { expectProduct<int8_t, int8_t, int32_t>("s8s8Saturated"); }
TEST_F(Matrix, Half) { expectProduct<__half, __half, float>("f16"); }
TEST_F(Matrix, HalfTransposed) { expectProduct<__half, __half, float>("f16Transposed", true); }
TEST_F(Matrix, BFloat) { expectProduct<__nv_bfloat16, __nv_bfloat16, float>("bf16"); }
TEST_F(Matrix, BFloatTransposed) {
  expectProduct<__nv_bfloat16, __nv_bfloat16, float>("bf16Transposed", true);
}

TEST_F(Matrix, OverflowSaturatesOnlyWithSatfinite) {
  const std::vector<int8_t> ones(kRows * kDepth, 1), minusOnes(kRows * kDepth, -1);
  const std::vector<int32_t> highest(kRows * kRows, INT32_MAX), lowest(kRows * kRows, INT32_MIN);
  EXPECT_EQ(runProduct("s8s8Saturated", ones, ones, highest), highest);
  EXPECT_EQ(runProduct("s8s8Saturated", ones, minusOnes, lowest), lowest);
  EXPECT_EQ(runProduct("s8s8", ones, ones, highest),
            std::vector(kRows * kRows, INT32_MIN + kDepth - 1));
}

} // namespace
} // namespace checks
