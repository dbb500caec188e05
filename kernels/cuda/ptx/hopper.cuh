// Inline PTX for sm_90a: barriers, the tensor copy engine, clusters and warpgroup products.
// Shared-memory addresses are 32-bit, as SharedAddress gives them.
#pragma once

#include <cstdint>

namespace convlane::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWgmma = true;
#else
inline constexpr bool kHasWgmma = false;
#endif

__device__ __forceinline__ void InitBarrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Orders InitBarrier before the copy engine's and other blocks' use of the barrier.
__device__ __forceinline__ void PublishBarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ void Arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ __forceinline__ void ArriveExpecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Waits for the phase of this parity to end. On a new barrier, parity 1 passes at once.
__device__ __forceinline__ void WaitForPhase(uint32_t barrier, int parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// True in one lane of a converged warp.
__device__ __forceinline__ bool ElectOne() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

__device__ __forceinline__ void PrefetchTensorMap(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

__device__ __forceinline__ void LoadBytes(uint32_t to, const void* from, int bytes,
                                          uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

__device__ __forceinline__ void LoadBox(uint32_t to, const void* map, uint32_t barrier, int x,
                                        int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4}], [%2];" ::"r"(to),
      "l"(map), "r"(barrier), "r"(x), "r"(y)
      : "memory");
}

__device__ __forceinline__ void LoadBox(uint32_t to, const void* map, uint32_t barrier, int x,
                                        int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to),
      "l"(map), "r"(barrier), "r"(x), "r"(y), "r"(z)
      : "memory");
}

// `at` is x, y, unused, image.
__device__ __forceinline__ void LoadBox(uint32_t to, const void* map, uint32_t barrier, int channel,
                                        int4 at) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(map), "r"(barrier), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.w)
      : "memory");
}

__device__ __forceinline__ void LoadBox(uint32_t to, const void* map, uint32_t barrier, int column,
                                        int row, int3 batch) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
      "l"(map), "r"(barrier), "r"(column), "r"(row), "r"(batch.x), "r"(batch.y), "r"(batch.z)
      : "memory");
}

// What one tap sees from a run of windows. `at` is the first window's x, y, z and image.
__device__ __forceinline__ void LoadIm2col2d(uint32_t to, const void* map, uint32_t barrier,
                                             int channel, int4 at, ushort3 tap) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(map), "r"(barrier), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.w), "h"(tap.x), "h"(tap.y)
      : "memory");
}

__device__ __forceinline__ void LoadIm2col3d(uint32_t to, const void* map, uint32_t barrier,
                                             int channel, int4 at, ushort3 tap) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
      "l"(map), "r"(barrier), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(tap.x),
      "h"(tap.y), "h"(tap.z)
      : "memory");
}

// __syncthreads for some of a block's warps. Barrier 0 is that function's own.
__device__ __forceinline__ void SyncThreadsAt(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Orders nothing but what PublishBarriers published.
__device__ __forceinline__ void SyncCluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::
                   : "memory");
}

// The same shared-memory address in another block of the cluster.
__device__ __forceinline__ uint32_t InBlock(uint32_t address, int rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

// Stores four floats in another block, and counts their bytes on its barrier.
__device__ __forceinline__ void SendToBlock(uint32_t to, const float* values, uint32_t barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
      "[%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
      "r"(barrier), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
      : "memory");
}

template <int kRegisters>
__device__ __forceinline__ void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Orders this thread's writes to shared memory before products that read them, after a barrier.
__device__ __forceinline__ void PublishToProducts() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Orders ordinary use of registers before the warpgroup products that follow.
__device__ __forceinline__ void BeginProducts() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kStillPending>
__device__ __forceinline__ void WaitForProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillPending) : "memory");
}

// A matrix in shared memory, as its descriptor's words. The first holds its address in 16-byte
// units.
struct SharedMatrix {
  uint32_t address;
  uint32_t layout;

  __device__ __forceinline__ uint64_t Descriptor() const {
    return uint64_t{layout} << 32 | address;
  }
};

// A matrix that lies as [8 terms, row], from the 16-byte unit `first` on.
__device__ __forceinline__ SharedMatrix Unswizzled(uint32_t first, int rows) {
  return {first | rows << 16, 128 / 16};
}

// clang-format off
#define CONVLANE_SLOTS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define CONVLANE_SLOTS_32 CONVLANE_SLOTS_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define CONVLANE_SLOTS_48 CONVLANE_SLOTS_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define CONVLANE_SLOTS_56 CONVLANE_SLOTS_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define CONVLANE_SLOTS_64 CONVLANE_SLOTS_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define CONVLANE_SLOTS_128 CONVLANE_SLOTS_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define CONVLANE_SUMS_4(i) "+f"(sum[i]), "+f"(sum[(i) + 1]), "+f"(sum[(i) + 2]), "+f"(sum[(i) + 3])
#define CONVLANE_SUMS_16(i) \
  CONVLANE_SUMS_4(i), CONVLANE_SUMS_4((i) + 4), CONVLANE_SUMS_4((i) + 8), CONVLANE_SUMS_4((i) + 12)
#define CONVLANE_SUMS_32(i) CONVLANE_SUMS_16(i), CONVLANE_SUMS_16((i) + 16)
#define CONVLANE_SUMS_48(i) CONVLANE_SUMS_32(i), CONVLANE_SUMS_16((i) + 32)
#define CONVLANE_SUMS_56(i) CONVLANE_SUMS_48(i), CONVLANE_SUMS_4((i) + 48), CONVLANE_SUMS_4((i) + 52)
#define CONVLANE_SUMS_64(i) CONVLANE_SUMS_32(i), CONVLANE_SUMS_32((i) + 32)
#define CONVLANE_SUMS_128(i) CONVLANE_SUMS_64(i), CONVLANE_SUMS_64((i) + 64)

// sum[64 x n] = a[64 x 16] * b[n x 16]' + (kAdd ? sum : 0), FP16 into FP32.
#define CONVLANE_MULTIPLY_HALF(n, count, operands)                                               \
  template <bool kAdd = true>                                                                    \
  __device__ __forceinline__ void GroupMultiply(float (&sum)[count], SharedMatrix a,             \
                                                SharedMatrix b) {                                \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {"                      \
                 CONVLANE_SLOTS_##count "}, " operands ", 1, 1, 0, 0;"                           \
                 : CONVLANE_SUMS_##count(0)                                                      \
                 : "l"(a.Descriptor()), "l"(b.Descriptor()), "n"(int{kAdd}));                    \
  }
CONVLANE_MULTIPLY_HALF(32, 16, "%16, %17, %18")
CONVLANE_MULTIPLY_HALF(64, 32, "%32, %33, %34")
CONVLANE_MULTIPLY_HALF(96, 48, "%48, %49, %50")
CONVLANE_MULTIPLY_HALF(112, 56, "%56, %57, %58")
CONVLANE_MULTIPLY_HALF(128, 64, "%64, %65, %66")
CONVLANE_MULTIPLY_HALF(256, 128, "%128, %129, %130")

// sum += a * b', with a in registers. With kTransposed, b lies as [16 x n].
#define CONVLANE_MULTIPLY_HELD(n, count, operands)                                               \
  template <bool kTransposed = false>                                                            \
  __device__ __forceinline__ void GroupMultiplyHeld(float (&sum)[count], const uint32_t (&a)[4], \
                                                    SharedMatrix b) {                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {"                      \
                 CONVLANE_SLOTS_##count "}, " operands ";"                                       \
                 : CONVLANE_SUMS_##count(0)                                                      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.Descriptor()),              \
                   "n"(int{kTransposed}));                                                       \
  }
CONVLANE_MULTIPLY_HELD(32, 16, "{%16, %17, %18, %19}, %20, 1, 1, 1, %21")
CONVLANE_MULTIPLY_HELD(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, %37")

// sum[64 x n] = a[64 x 8] * b[n x 8]' + (kAdd ? sum : 0), TF32 into FP32, with a in registers.
#define CONVLANE_MULTIPLY_TF32(n, count, operands)                                               \
  template <bool kAdd>                                                                           \
  __device__ __forceinline__ void GroupMultiplyTf32(float (&sum)[count], const uint32_t (&a)[4], \
                                                    SharedMatrix b) {                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k8.f32.tf32.tf32 {"                     \
                 CONVLANE_SLOTS_##count "}, " operands ", 1, 1;"                                 \
                 : CONVLANE_SUMS_##count(0)                                                      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.Descriptor()),              \
                   "n"(int{kAdd}));                                                              \
  }
CONVLANE_MULTIPLY_TF32(32, 16, "{%16, %17, %18, %19}, %20, %21")
CONVLANE_MULTIPLY_TF32(64, 32, "{%32, %33, %34, %35}, %36, %37")
CONVLANE_MULTIPLY_TF32(128, 64, "{%64, %65, %66, %67}, %68, %69")
// clang-format on

}  // namespace convlane::cuda
