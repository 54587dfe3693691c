// The operands of the cases in Intrinsics.def, shared by the device and the host.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>
#include <string.h>

template <class To, class From>
__host__ __device__ To castLowBits(const From &from) {
  To to{};
  memcpy(static_cast<void *>(&to), static_cast<const void *>(&from),
         sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

/// One operand's bits reinterpreted as every type.
struct Operand {
  __host__ __device__ explicit Operand(uint64_t bits)
      : ul(bits), l(castLowBits<int64_t>(bits)), u(castLowBits<uint32_t>(bits)),
        i(castLowBits<int32_t>(bits)), d(castLowBits<double>(bits)), f(castLowBits<float>(bits)),
        h(castLowBits<__half>(bits)), h2(castLowBits<__half2>(bits)),
        bf(castLowBits<__nv_bfloat16>(bits)), bf2(castLowBits<__nv_bfloat162>(bits)) {}

  unsigned long long ul;
  long long l;
  uint32_t u;
  int32_t i;
  double d;
  float f;
  __half h;
  __half2 h2;
  __nv_bfloat16 bf;
  __nv_bfloat162 bf2;
};
