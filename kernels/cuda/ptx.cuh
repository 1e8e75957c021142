// All of the project's inline PTX. The emulator puts its own file of this name first on the include path.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// cp.async and bf16 came with compute capability 8.0. Kernels that use them are never launched on an older
// GPU, so there they compile to a trap.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define CONMATCH_ASM_SM80(...) __trap()
#else
#define CONMATCH_ASM_SM80(...) asm volatile(__VA_ARGS__)
#endif

namespace conmatch::cuda {

// The handle by which the runtime knows a kernel. Every kernel takes one struct, by value.
template <class Params>
const void* entry_point(void (*kernel)(Params)) {
  return reinterpret_cast<const void*>(kernel);
}

// The block's dynamic shared memory, the only kind that we use.
template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The thread's lane, read anew by each call. What is computed from it is therefore not hoisted out of a loop,
// where it would take up registers.
__device__ __forceinline__ unsigned fresh_lane_id() {
  unsigned lane = 0;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

// A named barrier is complete once so many threads, in whole warps, have arrived. The first function then
// returns, and the second does not wait. Both order what the thread has done to shared memory.
__device__ __forceinline__ void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
__device__ __forceinline__ void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Reads sixteen bytes of global memory, or zeros if `valid` is false, by a predicate that never becomes a
// branch. It is not ld.global.nc, which ptxas moves ahead of stores until it runs out of registers.
__device__ __forceinline__ uint4 load_global_or_zeros(const void* from, bool valid) {
  uint4 value{};
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
               : "l"(__cvta_generic_to_global(from)), "r"(static_cast<int>(valid)));
  return value;
}
// The compiler would split a plain store whose value came from floats into four.
__device__ __forceinline__ void store_global(void* to, const uint4& value) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "r"(value.x),
               "r"(value.y), "r"(value.z), "r"(value.w));
}

// Asks for a line to be brought into the second-level cache.
__device__ __forceinline__ void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

// Starts a 16-byte copy from global to shared memory. If `valid` is false it reads nothing and writes zeros.
__device__ __forceinline__ void cp_async(uint4* shared, const void* global, bool valid = true) {
  CONMATCH_ASM_SM80("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                    "l"(__cvta_generic_to_global(global)), "r"(valid ? 16 : 0)
                    : "memory");
}

// Waits for all of this thread's copies. Other threads see them after a barrier.
__device__ __forceinline__ void cp_async_wait_all() { CONMATCH_ASM_SM80("cp.async.wait_all;" ::: "memory"); }

// Loads four 8x8 bf16 matrices into x, y, z, w. Lane 8m + r gives the address of row r of matrix m.
// Lane 4r + t receives elements 2t and 2t + 1 of row r.
__device__ __forceinline__ uint4 ldmatrix(const uint4* row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(shared_address(row))
               : "memory");
  return m;
}

// The same, but lane 4c + t receives element c of rows 2t and 2t + 1.
__device__ __forceinline__ uint4 ldmatrix_trans(const uint4* row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(shared_address(row))
               : "memory");
  return m;
}

// D[16x8] += A[16x16] B[16x8] on the tensor cores, bf16 in and fp32 out. With g = lane / 4, t = lane % 4:
//   a.x = A[g][2t, 2t+1]    a.y = A[g+8][2t, 2t+1]    a.z = A[g][2t+8, 2t+9]    a.w = A[g+8][2t+8, 2t+9]
//   b0 = B[2t, 2t+1][g]     b1 = B[2t+8, 2t+9][g]     d[0, 1] = D[g][2t, 2t+1]  d[2, 3] = D[g+8][2t, 2t+1]
__device__ __forceinline__ void mma(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1) {
  CONMATCH_ASM_SM80(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// Rounds two floats to nearest even, into the low and the high half of a word.
__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
  uint32_t pair = 0;
  CONMATCH_ASM_SM80("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

}  // namespace conmatch::cuda
