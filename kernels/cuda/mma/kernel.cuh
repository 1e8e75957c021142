// The tensor-core convolution: forward, data gradient, weight gradient, or both gradients from one load.
//
// NHWC bf16, fp32 sums; 1x1 and 3x3, stride 1 and 2. Blocks are persistent. One block: four patches of 8x8
// pixels by 32 or 64 channels, 16 source channels a turn, with the next turn's copies in flight.
// A 3x3 layer has 144 FLOP/byte at 32 channels, so on an H100 it is bound by memory there, and by the tensor
// cores from 128 channels on.
#pragma once

#include "kernels/cuda/mma/gradient_warp.cuh"
#include "kernels/cuda/mma/patch_warp.cuh"

namespace conmatch::cuda::mma_conv {

__device__ inline void add_to(float4& sum, const float4& term) {
  sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
}

// Each block writes its channel sums, and the last to do so adds up all of them, in a fixed order.
template <class T>
__device__ void finish_sums(const Params<typename T::Pass>& p, typename T::Shared& shared) {
  constexpr int kCols = T::kSumsSize, kRows = T::kThreads / kCols;
  const int thread = static_cast<int>(threadIdx.x), col = thread % kCols,
            blocks = static_cast<int>(gridDim.x);
  float4* partial = p.partial_sums + static_cast<int>(blockIdx.y) * blocks * kCols + col;

  __syncthreads();
  if (thread < kCols) {
    float4 total = shared.warp_sums[0][col];
    for (int warp = 1; warp < kPatchWarps; ++warp) add_to(total, shared.warp_sums[warp][col]);
    partial[static_cast<int>(blockIdx.x) * kCols] = total;
    __threadfence();  // the row must be visible before the ticket is
  }
  __syncthreads();
  if (thread == 0) {
    shared.is_last_block =
        atomicInc(p.tickets + blockIdx.y, gridDim.x - 1) == gridDim.x - 1;  // and back to 0
    __threadfence();
  }
  __syncthreads();
  if (!shared.is_last_block) return;

  float4 total{};
#pragma unroll 8
  for (int block = thread / kCols; block < blocks; block += kRows)
    add_to(total, __ldcg(partial + block * kCols));
  auto* rows = reinterpret_cast<float4*>(shared.windows);
  rows[thread] = total;
  __syncthreads();
  const int channel = static_cast<int>(blockIdx.y) * T::kGroups * kGroup + col % (kCols / 2) * 4;
  if (thread >= kCols || channel >= p.pass.result.channels) return;
  for (int row = 1; row < kRows; ++row) add_to(total, rows[row * kCols + col]);
  store_global(p.sums + col / (kCols / 2) * p.pass.result.channels + channel, same_bits<uint4>(total));
}

// A launch goes by the name of its arguments' type, so that names the tiling.
template <class T>
struct Tiled : Params<typename T::Pass> {};

template <class T>
__global__ void __launch_bounds__(T::kThreads, T::kLeastBlocks) conv_kernel(const Tiled<T> p) {
  auto& shared = *shared_memory<typename T::Shared>();
  const int warp = static_cast<int>(threadIdx.x) / kWarp, lane = static_cast<int>(threadIdx.x) % kWarp;
  if (T::kGradientChunks == 0 || warp < kPatchWarps) {
    PatchWarp<T>(p, shared, warp, lane).run();
  } else if constexpr (T::kGradientChunks > 0) {
    GradientWarp<T>(p, shared, warp - kPatchWarps, lane).run();
  }
  if constexpr (T::kGroups > 0) {
    if (p.sums != nullptr) finish_sums<T>(p, shared);
  }
}

}  // namespace conmatch::cuda::mma_conv
