// Plain C++ that the host, nvcc and LLVM each compile. Every function maps one word to another.
#pragma once

#include <stdint.h>

#ifdef __CUDA_ARCH__
#define PORTABLE __attribute__((device)) inline
#else
#define PORTABLE inline
#endif

#define PORTABLE_FUNCTIONS(X)                                                                      \
  X(collatz)                                                                                       \
  X(nestedLoops) X(interpret) X(sortLocally) X(narrowIntegers) X(wideIntegers) X(floats) X(lookUp)

namespace portable {

PORTABLE uint32_t hashWord(uint32_t x) { return (x ^ x >> 15) * 0x2c1b3c6d + 1; }

PORTABLE uint32_t collatz(uint32_t x) {
  uint32_t steps = 0;
  for (uint64_t n = x % 1000 + 1; n != 1; ++steps)
    n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}

PORTABLE uint32_t nestedLoops(uint32_t x) {
  for (uint32_t i = x % 7; i > 0; --i) {
    if (x % 3 == 0) {
      x = hashWord(x);
      continue;
    }
    for (uint32_t j = 0; j < (x >> 8) % 5; ++j) {
      x = hashWord(x + j);
      if (x % 23 == 0)
        return x;
      if (x % 11 == 0)
        break;
    }
  }
  return ~x;
}

/// A dense switch, which becomes brx.idx.
PORTABLE uint32_t interpret(uint32_t program) {
  uint32_t x = 1;
  for (; program != 0; program >>= 3) {
    switch (program & 7) {
    case 0:
      x = x * 7 + 1;
      break;
    case 1:
      x = x << 5 | x >> 27;
      break;
    case 2:
      x /= program % 13 + 1;
      break;
    case 3:
      x = hashWord(x);
      break;
    case 4:
      x -= program;
      break;
    case 5:
      x = x >> 3 & 0x7ff;
      break;
    case 6:
      x ^= program * program;
      break;
    default:
      x = ~x;
    }
  }
  return x;
}

/// Indexes an array at run time, which puts it in local memory.
PORTABLE uint32_t sortLocally(uint32_t x) {
  int16_t values[20];
  const int count = 1 + static_cast<int>(x % 20);
  for (int i = 0; i < count; ++i) {
    x = hashWord(x);
    int j = i;
    for (; j > 0 && values[j - 1] > static_cast<int16_t>(x); --j)
      values[j] = values[j - 1];
    values[j] = static_cast<int16_t>(x);
  }
  return values[x % count] * 3 + values[0];
}

PORTABLE uint32_t narrowIntegers(uint32_t x) {
  const auto a = static_cast<int8_t>(x);
  const auto b = static_cast<uint8_t>(x >> 8);
  const auto c = static_cast<int16_t>(x >> 16);
  const auto quotient = static_cast<int16_t>(c / (b | 1));
  const auto product = static_cast<uint16_t>(a * c);
  return (quotient < a ? quotient : product) ^ (c >> (b & 15)) ^ (product % 10 << 20);
}

PORTABLE uint32_t wideIntegers(uint32_t x) {
  const uint64_t a = uint64_t{x} * hashWord(x);
  const int64_t b = static_cast<int64_t>(a) >> (x & 63);
  const uint64_t rotated = a << (x & 63) | a >> (-x & 63);
  return static_cast<uint32_t>((a / 1000003 + b % 77 + rotated / (x | 1)) >> (b < 0 ? 7 : 29));
}

PORTABLE uint32_t floats(uint32_t x) {
  const float a = static_cast<float>(static_cast<int32_t>(x)) / 1048576.0F;
  const float b = static_cast<float>(x & 0xfff) * 0.37F - 200;
  const double c = static_cast<double>(a) * b + 0.1;
  return static_cast<int32_t>(a < b ? a * 100 : b / 3) + static_cast<int32_t>(c * 16);
}

PORTABLE uint32_t lookUp(uint32_t x) {
  static const int16_t kPrimes[] = {2, -3, 5, -7, 11, -13, 17, -19, 23, -29, 31};
  static const float kRoots[] = {1.0F, 1.41F, 1.73F, 2.0F, 2.24F};
  return static_cast<int32_t>(static_cast<float>(kPrimes[x % 11]) * kRoots[x % 5] * 100);
}

} // namespace portable
