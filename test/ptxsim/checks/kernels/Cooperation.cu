// Kernels whose threads cooperate. In most, each thread reads and writes one word.
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>

#define KERNEL(name) extern "C" __global__ void name(const uint32_t *in, uint32_t *out)

constexpr int kThreads = 128;
constexpr unsigned kAll = 0xffffffff;

KERNEL(blockScan) {
  using Scan = cub::BlockScan<uint32_t, kThreads>;
  __shared__ Scan::TempStorage storage;
  Scan(storage).InclusiveSum(in[threadIdx.x], out[threadIdx.x]);
}

KERNEL(blockSort) {
  using Sort = cub::BlockRadixSort<uint32_t, kThreads / 4, 4>;
  __shared__ Sort::TempStorage storage;
  uint4 keys = reinterpret_cast<const uint4 *>(in)[threadIdx.x];
  Sort(storage).Sort(reinterpret_cast<uint32_t (&)[4]>(keys));
  reinterpret_cast<uint4 *>(out)[threadIdx.x] = keys;
}

KERNEL(sumGroupsOfEight) {
  using Reduce = cub::WarpReduce<uint32_t, 8>;
  __shared__ Reduce::TempStorage storage[kThreads / 8];
  const uint32_t sum = Reduce(storage[threadIdx.x / 8]).Sum(in[threadIdx.x]);
  out[threadIdx.x] = __shfl_sync(kAll, sum, 0, 8);
}

KERNEL(shuffles) {
  const uint32_t x = in[threadIdx.x];
  out[threadIdx.x] = __shfl_up_sync(kAll, x, 3, 16) + 3 * __shfl_down_sync(kAll, x, 5, 8) +
                     5 * __shfl_xor_sync(kAll, x, 9) + 7 * __shfl_sync(kAll, x, x % 32);
}

/// Odd and even values take different branches, each with its own member mask.
KERNEL(partialMasks) {
  const uint32_t x = in[threadIdx.x];
  const unsigned odd = __ballot_sync(kAll, x % 2);
  if (x % 2)
    out[threadIdx.x] = __reduce_min_sync(odd, static_cast<int>(x));
  else
    out[threadIdx.x] = __match_any_sync(~odd, x % 8) + __any_sync(~odd, x % 16 == 0);
}

/// Lanes exit the loop at different iterations, and must reconverge for the shuffle and the
/// barrier.
KERNEL(unevenLoop) {
  __shared__ uint32_t exchanged[kThreads];
  uint32_t sum = 0;
  for (uint32_t i = 0; i < in[threadIdx.x] % 19; ++i)
    sum += in[i];
  exchanged[threadIdx.x] = __shfl_xor_sync(kAll, sum, 1);
  __syncthreads();
  out[threadIdx.x] = exchanged[kThreads - 1 - threadIdx.x];
}

KERNEL(earlyExit) {
  out[threadIdx.x] = 0;
  if (threadIdx.x >= 40)
    return;
  __shared__ uint32_t values[40];
  values[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = values[39 - threadIdx.x];
}

/// The two halves of a warp meet at different __syncwarp instructions.
KERNEL(warpBarrierInBranches) {
  __shared__ uint32_t values[kThreads];
  if (threadIdx.x % 2) {
    values[threadIdx.x] = in[threadIdx.x];
    asm volatile("bar.warp.sync -1; // odd" ::: "memory");
    out[threadIdx.x] = 0;
  } else {
    asm volatile("bar.warp.sync -1; // even" ::: "memory");
    out[threadIdx.x] = values[threadIdx.x + 1];
  }
}

KERNEL(countAtBarrier) {
  const uint32_t x = in[threadIdx.x];
  out[threadIdx.x] = __syncthreads_count(x % 3 == 0) + 1000 * !!__syncthreads_or(x == in[77]) +
                     2000 * !!__syncthreads_and(x != in[77]);
}

/// Each pair of warps has its own barrier.
KERNEL(namedBarriers) {
  __shared__ uint32_t values[kThreads];
  values[threadIdx.x] = in[threadIdx.x];
  asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 64) : "memory");
  out[threadIdx.x] = values[threadIdx.x ^ 32];
}

KERNEL(histogram) {
  extern __shared__ uint32_t bins[];
  bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[in[threadIdx.x] % 16], 1);
  atomicMax(&bins[16 + in[threadIdx.x] % 16], in[threadIdx.x]);
  __syncthreads();
  out[threadIdx.x] = bins[threadIdx.x];
}

/// A generic pointer to global, shared or local memory.
KERNEL(genericPointers) {
  __shared__ uint32_t shared[kThreads];
  uint32_t local[2] = {5, 6};
  shared[threadIdx.x] = 7;
  const uint32_t *pointers[] = {in + threadIdx.x, shared + threadIdx.x, local + threadIdx.x % 2};
  out[threadIdx.x] = *pointers[in[threadIdx.x] % 3];
}

__constant__ uint32_t kSquares[] = {0, 1, 4, 9, 16};

KERNEL(constants) { out[threadIdx.x] = kSquares[__ldg(in + threadIdx.x) % 5]; }

/// Sums four copies of successively shorter prefixes of each word, two copies in flight.
KERNEL(pipeline) {
  __shared__ uint32_t stages[2][kThreads];
  uint32_t sum = 0;
#pragma unroll
  for (int step = 0; step <= 4; ++step) {
    if (step < 4)
      __pipeline_memcpy_async(&stages[step % 2][threadIdx.x], in + threadIdx.x, 4, step);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    if (step > 0)
      sum += stages[(step - 1) % 2][threadIdx.x];
  }
  out[threadIdx.x] = sum;
}

struct Totals {
  unsigned long long wide;
  float real;
  __half2 halves;
  uint32_t product;
  uint32_t arrived;
  uint32_t merged;
};

/// Every block adds to the totals, and the last to arrive sums the blocks' entries of `partial`.
extern "C" __global__ void lastBlockMerges(volatile uint32_t *partial, Totals *totals) {
  __shared__ bool last;
  atomicAdd(&totals->wide, 1ULL << 31);
  atomicAdd(&totals->real, 0.25F);
  if (threadIdx.x == 0) {
    atomicAdd(&totals->halves, __floats2half2_rn(1, -2));
    for (uint32_t seen = 0, old; (old = atomicCAS(&totals->product, seen, seen * 3)) != seen;)
      seen = old;
    partial[blockIdx.x] = blockIdx.x;
    __threadfence();
    last = atomicInc(&totals->arrived, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (last && threadIdx.x < gridDim.x)
    atomicAdd(&totals->merged, partial[threadIdx.x]);
}

struct Scale {
  int8_t offset;
  uint32_t factors[3];
};

extern "C" __global__ void coordinates(uint32_t *out, const __grid_constant__ Scale scale) {
  const uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const uint32_t thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const uint32_t index = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[index] = cuda::ptx::get_sreg_laneid() * scale.factors[index % 3] + scale.offset;
}
