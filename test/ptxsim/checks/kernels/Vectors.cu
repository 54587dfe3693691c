// Vector arithmetic as LLVM lowers it: packed into words if the target supports it, and otherwise
// elementwise.
#include <__clang_cuda_builtin_vars.h>

template <class T>
using Vector __attribute__((ext_vector_type(8))) = T;

#define KERNEL(name, T)                                                                            \
  extern "C" __attribute__((global)) void name(const Vector<T> *__restrict in, Vector<T> *out) {   \
    const Vector<T> a = in[threadIdx.x], b = in[32 + threadIdx.x], c = in[64 + threadIdx.x];       \
    out[threadIdx.x] = combine(a, b, c);                                                           \
  }

template <class V>
__attribute__((device)) V combine(V a, V b, V c) {
  const V largest = __builtin_elementwise_max(__builtin_elementwise_max(a, b), c);
  return (a < c ? a * b : -b) + largest.s76543210 - c;
}

KERNEL(f32, float)
KERNEL(f16, _Float16)
KERNEL(bf16, __bf16)
KERNEL(s8, signed char)
KERNEL(s16, short)
KERNEL(s64, long)
