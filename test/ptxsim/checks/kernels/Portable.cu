// Uses no CUDA header, so that clang can compile it without a toolkit.
#include "Portable.h"

#ifndef __NVCC__
#include <__clang_cuda_builtin_vars.h>
#endif

#define KERNEL(name)                                                                               \
  extern "C" __attribute__((global)) void name(const uint32_t *in, uint32_t *out, int count) {     \
    const int i = blockIdx.x * blockDim.x + threadIdx.x;                                           \
    if (i < count)                                                                                 \
      out[i] = portable::name(in[i]);                                                              \
  }

#ifdef __CUDA_ARCH__
PORTABLE_FUNCTIONS(KERNEL)
#endif
