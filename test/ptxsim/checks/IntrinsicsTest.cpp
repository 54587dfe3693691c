// Each case in Intrinsics.def against the host's arithmetic, on edge values and random ones.
#include "checks/Harness.h"
#include "checks/kernels/Operands.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

namespace checks {
namespace {

uint32_t getBit(uint64_t value, uint32_t index) { return index < 64 && (value >> index & 1); }
uint64_t joinWords(uint64_t high, uint32_t low) { return high << 32 | low; }
float flushSubnormal(float x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
}

template <class BitAt>
uint32_t buildFromBits(BitAt getBitAt) {
  uint32_t result = 0;
  for (int i = 0; i < 32; ++i)
    result |= uint32_t{getBitAt(i)} << i;
  return result;
}

template <class Source>
uint32_t selectBytes(uint32_t low, uint32_t high, Source source) {
  return buildFromBits(
      [&](int i) { return getBit(joinWords(high, low), 8 * source(i / 8) + i % 8); });
}

template <class A, class B>
int32_t computeDotProduct(uint32_t a, uint32_t b, int32_t sum) {
  for (size_t i = 0; i < 4 / sizeof(A); ++i)
    sum += static_cast<A>(a >> 8 * sizeof(A) * i) * static_cast<B>(b >> 8 * i);
  return sum;
}

template <class T>
T saturate(long double x) {
  using Limits = std::numeric_limits<T>;
  return std::isnan(x) ? 0
                       : static_cast<T>(std::clamp<long double>(x, Limits::min(), Limits::max()));
}

template <class Compute>
float computeRounded(int direction, Compute compute) {
  std::fesetround(direction);
  const float result = compute();
  std::fesetround(FE_TONEAREST);
  return result;
}

/// Bitwise equality, except that all NaNs compare equal.
template <class T>
bool isIdentical(const T &actual, const T &expected) {
  if constexpr (std::is_integral_v<T>)
    return actual == expected;
  else if constexpr (requires { actual.x + actual.y; })
    return isIdentical(actual.x, expected.x) && isIdentical(actual.y, expected.y);
  else
    return castLowBits<uint64_t>(actual) == castLowBits<uint64_t>(expected) ||
           (std::isnan(static_cast<double>(actual)) && std::isnan(static_cast<double>(expected)));
}

bool isClose(const float &actual, const float &expected) {
  return isIdentical(actual, expected) ||
         std::abs(actual - expected) <= 1e-6F + 1e-4F * std::abs(expected);
}

constexpr unsigned kThreads = 128;
constexpr unsigned kBlocks = 40;

/// Three operands for each thread: every pair of edge values, then random bits, small integers,
/// and floats near 1 with few enough bits to produce rounding ties.
std::vector<uint64_t> generateOperands() {
  constexpr uint64_t kEdges[] = {
      0,          1,          31,         32,         0x7f,       0x80,       0xffff,
      0x3c00bc00, 0x7c00fc00, 0x7bff0001, 0x00800000, 0x007fffff, 0x3f000000, 0x3f800000,
      0x3fc00000, 0xc0200000, 0x33000000, 0x33000001, 0x387fe000, 0x477fefff, 0x477ff000,
      0x4f000000, 0xcf000000, 0x4f800000, 0x5f000000, 0x7f7fffff, 0x7f800000, 0xff800000,
      0x7fc00000, 0x7fffffff, 0x80000000, 0x80000001, ~0ULL,      1ULL << 63, 0x7ffULL << 52};
  const std::vector<uint32_t> words = generateRandomWords(2 * 3 * kThreads * kBlocks);
  auto word = words.begin();
  const auto nextRandom = [&] {
    const uint32_t high = *word++;
    return joinWords(high, *word++);
  };
  std::vector<uint64_t> operands;
  for (const uint64_t a : kEdges)
    for (const uint64_t b : kEdges)
      operands.insert(operands.end(), {a, b, kEdges[nextRandom() % std::size(kEdges)]});
  while (operands.size() < 3 * kThreads * kBlocks) {
    const uint64_t bits = nextRandom();
    const uint64_t kinds[] = {bits, bits % 600 - 300, (bits & 0x87fff000) + 0x3c000000};
    operands.push_back(kinds[operands.size() / 3 % 3]);
  }
  return operands;
}

class Intrinsics : public DeviceTest {
protected:
  template <class T>
  static void compareWithHost(const char *name, T (*host)(Operand, Operand, Operand),
                              bool (*matches)(const T &, const T &)) {
    static const std::vector<uint64_t> in = generateOperands();
    const Buffer<uint64_t> out(kThreads * kBlocks);
    checkResult(launchKernel(getFunction(loadPtxFile("Intrinsics"), name), {kBlocks, kThreads},
                             Buffer(in), out));
    const std::vector<uint64_t> results = out.read();
    for (size_t i = 0; i < results.size(); ++i) {
      const T expected = host(Operand(in[3 * i]), Operand(in[3 * i + 1]), Operand(in[3 * i + 2]));
      ASSERT_TRUE(matches(castLowBits<T>(results[i]), expected))
          << std::hex << "operands " << in[3 * i] << ", " << in[3 * i + 1] << ", " << in[3 * i + 2]
          << ": got " << results[i] << ", expected " << castLowBits<uint64_t>(expected);
    }
  }
};

#define CASE(name, host, matches)                                                                  \
  TEST_F(Intrinsics, name) {                                                                       \
    compareWithHost(                                                                               \
        #name,                                                                                     \
        +[](Operand a, [[maybe_unused]] Operand b, [[maybe_unused]] Operand c) { return host; },   \
        matches);                                                                                  \
  }
#define EXACT(name, device, host) CASE(name, host, isIdentical)
#define CLOSE(name, device, host) CASE(name, host, isClose)
#include "checks/kernels/Intrinsics.def"

} // namespace
} // namespace checks
