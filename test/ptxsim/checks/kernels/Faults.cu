// Kernels with a bug, which in most is enabled by `argument`.
#include <cuda_pipeline_primitives.h>
#include <stdint.h>

#define KERNEL(name) extern "C" __global__ void name(uint32_t *data, int argument)

namespace {

/// The word `bytes` after `base`.
__device__ volatile uint32_t &getWordAt(const void *base, int bytes) {
  return *(volatile uint32_t *)(static_cast<const char *>(base) + bytes);
}

} // namespace

KERNEL(loadGlobal) { data[0] = getWordAt(data, argument); }

KERNEL(storeGlobal) { getWordAt(data, argument) = 1; }

KERNEL(loadShared) {
  __shared__ uint32_t first[8], second[8];
  data[0] = getWordAt(first, argument) & getWordAt(second, 0);
}

KERNEL(loadDynamicShared) {
  extern __shared__ uint32_t dynamic[];
  data[0] = getWordAt(dynamic, argument);
}

KERNEL(loadLocal) {
  uint32_t local[8];
  getWordAt(local, data[1] % 8 * 4) = 1;
  data[0] = getWordAt(local, argument);
}

__constant__ uint32_t kTable[8] = {1};

KERNEL(loadConstant) {
  data[0] = *reinterpret_cast<const uint32_t *>(reinterpret_cast<const char *>(kTable) + argument);
}

/// `argument` selects the barrier: none, the warp's or the block's.
template <int Partner>
__device__ void exchange(uint32_t *data, int argument) {
  __shared__ uint32_t values[64];
  values[threadIdx.x] = threadIdx.x;
  if (argument == 1)
    __syncwarp();
  if (argument == 2)
    __syncthreads();
  data[threadIdx.x] = values[threadIdx.x ^ Partner];
}

KERNEL(exchangeInWarp) { exchange<1>(data, argument); }

KERNEL(exchangeAcrossWarps) { exchange<32>(data, argument); }

KERNEL(overwriteAfterRead) {
  __shared__ uint32_t values[64];
  values[threadIdx.x] = 1;
  __syncthreads();
  data[threadIdx.x] = values[threadIdx.x ^ 32];
  if (argument)
    __syncthreads();
  getWordAt(values, 4 * threadIdx.x) = 2;
}

/// Copies two words in two groups, waits for all but `argument` groups, and reads both.
KERNEL(readAfterWait) {
  __shared__ uint32_t words[2];
  for (int i = 0; i < 2; ++i) {
    __pipeline_memcpy_async(words + i, data + i, 4);
    __pipeline_commit();
  }
  __pipeline_wait_prior(argument);
  data[0] = getWordAt(words, 0);
  data[1] = getWordAt(words, 4);
}

/// A wait covers the thread's own copies only, so it has to come before the barrier.
KERNEL(waitAfterBarrier) {
  __shared__ uint32_t words[64];
  __pipeline_memcpy_async(words + threadIdx.x, data + threadIdx.x, 4);
  __pipeline_commit();
  __syncthreads();
  __pipeline_wait_prior(0);
  data[threadIdx.x] = words[threadIdx.x ^ 32];
}

KERNEL(spin) {
  while (getWordAt(data, 0) != argument) {
  }
}

/// Each warp writes its index in the order of arrival.
KERNEL(recordOrder) {
  if (threadIdx.x % 32 == 0)
    data[1 + atomicAdd(data, 1)] = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
}
