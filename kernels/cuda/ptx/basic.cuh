// Inline PTX that kernels of every family use, an instruction to a function.
#pragma once

#include <cstdint>

namespace convlane::cuda {

// Returns once the kernels ahead of this one have ended and their writes are visible. Buffers must
// not be read through `const __restrict__` or __ldg: nvcc moves those loads above this wait.
__device__ __forceinline__ void WaitForEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start its preamble once every block has called this or ended.
__device__ __forceinline__ void ReleaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Buffers are touched only after this call.
__device__ __forceinline__ void AwaitInputs() {
  WaitForEarlierKernels();
  ReleaseNextKernel();
}

// Stays one 16-byte store where the compiler would merge those of two branches into narrow ones.
__device__ __forceinline__ void StoreGlobal(void* to, uint4 words) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

// A global `pointer` moved by a * b bytes, in one instruction. Written in C++, the product becomes
// a full 64-bit one, of six, wherever a factor is invariant in a loop.
template <class T>
__device__ __forceinline__ T* PlusBytes(T* pointer, int a, int b) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(a), "r"(b));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

__device__ __forceinline__ uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

}  // namespace convlane::cuda
