// The fused convolution: fprop, dgrad, wgrad, or both gradients from one load.
//
// NHWC bf16, fp32 sums; 1x1 and 3x3 at stride 1, and the 3x3 data gradient at stride 2. Blocks are
// persistent, and their warps are specialised: loader warps fill one stage of shared memory, while conv warps
// and wgrad warps multiply the other (pipeline.cuh). tile.cuh explains the words.
//
// A 3x3 layer has 144 FLOP/byte at 32 channels, so on an H100 it is bound by memory there, and by the tensor
// cores from 128 channels on.
#pragma once

#include "kernels/cuda/mma/conv_warp.cuh"
#include "kernels/cuda/mma/loader_warp.cuh"
#include "kernels/cuda/mma/wgrad_warp.cuh"

namespace conmatch::cuda::mma_conv {

// A launch goes by the name of its arguments' type, so that names the configuration.
template <class C>
struct Tiled : C::Params {};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kMinBlocksPerSm) conv_kernel(const Tiled<C> p) {
  auto& shared = *shared_memory<typename C::Shared>();
  // The broadcast tells the compiler that a warp's role, and all that follows from it, is uniform.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarp), 0);
  constexpr int kFirstLoader = C::kConvWarps + C::kWgradWarps;
  if (warp >= kFirstLoader) {
    LoaderWarp<C>(p, shared, warp - kFirstLoader).run();
  } else if (warp < C::kConvWarps) {
    if constexpr (C::kHasConv) ConvWarp<C>(p, shared, warp).run();
  } else {
    if constexpr (C::kHasWgrad) WgradWarp<C>(p, shared, warp - C::kConvWarps).run();
  }
  if constexpr (C::kHasConv) {
    if (p.partial_sums == nullptr) return;
    const int channels = p.epilogue.channels;
    shared.sums.store(C::kNSlices, p.partial_sums + blockIdx.x * 2 * channels, channels,
                      C::first_result_channel(), channels);
  }
}

}  // namespace conmatch::cuda::mma_conv
