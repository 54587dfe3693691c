#include "Operands.h"

#define PTX(type, text, ...)                                                                       \
  [](uint32_t x, uint32_t y = 0, uint32_t z = 0) {                                                 \
    uint32_t result;                                                                               \
    asm(text : "=r"(result) : "r"(x), "r"(y), "r"(z));                                             \
    return castLowBits<type>(result);                                                              \
  }(__VA_ARGS__)

#define EXACT(name, device, host)                                                                  \
  extern "C" __global__ void name(const uint64_t *in, uint64_t *out) {                             \
    const int thread = blockIdx.x * blockDim.x + threadIdx.x;                                      \
    const Operand a(in[3 * thread]), b(in[3 * thread + 1]), c(in[3 * thread + 2]);                 \
    out[thread] = castLowBits<uint64_t>(device);                                                   \
  }
#define CLOSE EXACT

#include "Intrinsics.def"
