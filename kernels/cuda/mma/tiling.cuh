// One instance of the tensor-core convolution: its sizes, its arguments and its shared memory.
#pragma once

#include "kernels/cuda/mma/passes.cuh"

namespace conmatch::cuda::mma_conv {

// The weights of one group, chunk and tap, in octets: two for each lane (weights.cuh).
constexpr int kWeightTile = 2 * kWarp;

template <class Pass>
struct Params {
  Pass pass;
  const uint4* weights;    // [group][chunk][tap][kWeightTile]
  float* sums;             // [2, result channels], or null
  float4* partial_sums;    // one row for each block
  unsigned* tickets;       // one for each blockIdx.y; zero before and after
  float* partial_weights;  // [blockIdx.x][tap * in + 1][out]; the last row is the bias
};

// A block makes `kGroups` groups of the result, from group kGroups * blockIdx.y on; with 0 it makes none.
// With `kGradientChunks`, four more warps sum the weight gradient between group blockIdx.y of the input and
// that many chunks of the output, from chunk kGradientChunks * blockIdx.z on.
template <class ThePass, class TheWindow, int kResultGroups, int kWeightGradientChunks = 0>
struct Tiling {
  using Pass = ThePass;
  using W = TheWindow;
  static constexpr int kGroups = kResultGroups, kGradientChunks = kWeightGradientChunks;
  static constexpr int kThreads = (kGradientChunks > 0 ? 2 : 1) * kPatchWarps * kWarp;
  // As many blocks as the registers allow on one multiprocessor without a spill.
  static constexpr int kLeastBlocks = kGradientChunks > 0 ? 1 : kGroups == 1 && W::kStep == 1 ? 3 : 2;
  static_assert(kGroups <= 1 || kGradientChunks == 0);

  // The input under a patch, for the weight gradient. Its planes start a quarter of the banks apart.
  static constexpr int kInputPlane = kPatch * kPatch + 2, kInputSize = kGroup / kOctet * kInputPlane;
  static constexpr int kWeightsSize = kGroups * W::kTaps * kWeightTile;
  static constexpr int kSumsSize = 2 * kGroups * kGroup / 4;  // in float4

  // What has two buffers is filled in one while the other is multiplied.
  struct Shared {
    uint4 windows[2][kPatchWarps][W::kSize];
    uint4 second_source[kPatchWarps][Pass::kSources > 1 ? W::kSize : 1];
    uint4 weights[2][kGroups > 0 ? kWeightsSize : 1];
    uint4 inputs[2][kPatchWarps][kGradientChunks > 0 ? kInputSize : 1];
    float4 warp_sums[kPatchWarps][kGroups > 0 ? kSumsSize : 1];
    bool is_last_block;
  };
  static_assert(sizeof(Shared) <= 99 << 10, "what a block may have on compute capability 8.6");

  // The chunks of the source that this block goes through for each set of patches.
  struct Chunks {
    int all, first, count;

    __device__ explicit Chunks(const Pass& pass)
        : all((pass.source.channels + kChunk - 1) / kChunk), first(0), count(all) {
      if (kGradientChunks == 0) return;
      first = kGradientChunks * static_cast<int>(blockIdx.z);
      count = all - first < kGradientChunks ? all - first : kGradientChunks;
    }
  };
};

}  // namespace conmatch::cuda::mma_conv
