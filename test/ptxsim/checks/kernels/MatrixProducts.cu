// C += A B^T by CuTe, whose atoms are NVIDIA's definition of the fragment layouts. A is 32 by
// 64, B is 32 by 64, and four warps share the work.
#include <cute/tensor.hpp>

using namespace cute;

namespace {

using M = _32;
using N = _32;
using K = _64;

/// Copies a whole matrix to shared memory with cp.async, `Vector` at a time.
template <class Vector, class T>
__device__ void copyToShared(const T *global, T *shared, int count) {
  constexpr int kWidth = sizeof(Vector) / sizeof(T);
  using Operation = conditional_t<sizeof(Vector) == 16, SM80_CP_ASYNC_CACHEGLOBAL<Vector>,
                                  SM80_CP_ASYNC_CACHEALWAYS<Vector>>;
  for (int i = threadIdx.x * kWidth; i < count; i += blockDim.x * kWidth)
    copy(Copy_Atom<Operation, T>{}, make_tensor(make_gmem_ptr(global + i), Int<kWidth>{}),
         make_tensor(make_smem_ptr(shared + i), Int<kWidth>{}));
  cp_async_fence();
}

/// `Order` is the memory layout of both operands, and LoadA and LoadB load them from shared memory.
/// Atoms of one shape have the same fragments, so `PartitionAtom` partitions all of them, which
/// saves most of the compile time.
template <class PartitionAtom, class Order, class LoadA, class LoadB>
struct Product {
  using Input = typename MMA_Traits<PartitionAtom>::ValTypeA;
  using Output = typename MMA_Traits<PartitionAtom>::ValTypeC;

  template <class Operation>
  static __device__ void run(const void *a, const void *b, void *c) {
    __shared__ alignas(16) Input sharedA[M{} * K{}];
    __shared__ alignas(16) Input sharedB[N{} * K{}];
    copyToShared<uint128_t>(static_cast<const Input *>(a), sharedA, M{} * K{});
    copyToShared<uint64_t>(static_cast<const Input *>(b), sharedB, N{} * K{});
    cp_async_wait<0>();
    __syncthreads();

    const Tensor tileA = make_tensor(make_smem_ptr(sharedA), make_layout(Shape<M, K>{}, Order{}));
    const Tensor tileB = make_tensor(make_smem_ptr(sharedB), make_layout(Shape<N, K>{}, Order{}));
    const Tensor tileC = make_tensor(make_gmem_ptr(static_cast<Output *>(c)),
                                     make_layout(Shape<M, N>{}, LayoutRight{}));

    const auto mma = make_tiled_mma(PartitionAtom{}, Layout<Shape<_2, _2>>{});
    const auto thread = mma.get_slice(threadIdx.x);
    Tensor fragmentA = thread.partition_fragment_A(tileA);
    Tensor fragmentB = thread.partition_fragment_B(tileB);
    Tensor fragmentC = thread.partition_fragment_C(tileC);
    loadFragment(make_tiled_copy_A(Copy_Atom<LoadA, Input>{}, mma), tileA, fragmentA);
    loadFragment(make_tiled_copy_B(Copy_Atom<LoadB, Input>{}, mma), tileB, fragmentB);
    Tensor threadC = thread.partition_C(tileC);
    for (int i = 0; i < size(threadC); ++i)
      fragmentC(i) = threadC(i);
    gemm(MMA_Atom<Operation>{}, fragmentA, fragmentB, fragmentC);
    for (int i = 0; i < size(threadC); ++i)
      threadC(i) = fragmentC(i);
  }

  template <class Copy, class Tile, class Fragment>
  static __device__ void loadFragment(Copy tiled, const Tile &tile, Fragment &fragment) {
    const auto slice = tiled.get_slice(threadIdx.x);
    copy(tiled, slice.partition_S(tile), slice.retile_D(fragment));
  }
};

using S8 = SM80_16x8x32_S32S8S8S32_TN;
using F16 = SM80_16x8x16_F32F16F16F32_TN;
using BF16 = SM80_16x8x16_F32BF16BF16F32_TN;

using Bytes = Product<S8, LayoutRight, SM75_U32x4_LDSM_N, SM75_U32x1_LDSM_N>;
using Halves = Product<F16, LayoutRight, SM75_U32x4_LDSM_N, SM75_U32x2_LDSM_N>;
template <class LoadB>
using Transposed = Product<F16, LayoutLeft, SM75_U16x8_LDSM_T, LoadB>;

} // namespace

#define PRODUCT(name, product, operation)                                                          \
  extern "C" __global__ void name(const void *a, const void *b, void *c) {                         \
    product::run<operation>(a, b, c);                                                              \
  }

PRODUCT(s8s8, Bytes, S8)
PRODUCT(s8u8, Bytes, SM80_16x8x32_S32S8U8S32_TN)
PRODUCT(u8s8, Bytes, SM80_16x8x32_S32U8S8S32_TN)
PRODUCT(u8u8, Bytes, SM80_16x8x32_S32U8U8S32_TN)
PRODUCT(s8s8Saturated, Bytes, SM80_16x8x32_S32S8S8S32_TN_SATURATE)
PRODUCT(f16, Halves, F16)
PRODUCT(bf16, Halves, BF16)
PRODUCT(f16Transposed, Transposed<SM75_U16x4_LDSM_T>, F16)
PRODUCT(bf16Transposed, Transposed<SM75_U16x2_LDSM_T>, BF16)
