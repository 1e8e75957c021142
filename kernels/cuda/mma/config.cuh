// One instance of the fused convolution: its sizes, its arguments and its shared memory.
#pragma once

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/mma/sources.cuh"
#include "kernels/cuda/mma/tile.cuh"

namespace conmatch::cuda::mma_conv {

// The weights of one n-slice, one mma's depth and one tap, in Vec8: two for each lane (weights.cuh).
constexpr int kWeightTile = 2 * kWarp;
// The packed weights are padded to whole k-slices of the largest size.
constexpr int kMaxKSlice = 64;

// Both passes are the same convolution at stride 1. The data gradient's has the kernel flipped.
struct Fprop {
  using Source = ActivatedInput;
  using Epilogue = FpropEpilogue;
};
struct Dgrad {
  using Source = TotalGradient;
  using Epilogue = DgradEpilogue;
};

template <class Pass>
struct Params {
  TileGrid tiles;
  typename Pass::Source source;
  typename Pass::Epilogue epilogue;
  ActivatedInput wgrad_input{};
  Bf16* source_copy = nullptr;       // optional; receives the source after its prologue
  const uint4* weights = nullptr;    // [n-slice][k / 16][tap][kWeightTile]
  float* partial_sums = nullptr;     // optional, [blockIdx.x][conv warp][2][result channels]
  float* partial_weights = nullptr;  // [blockIdx.x][tap][in][out]
  float* partial_bias = nullptr;     // [blockIdx.x][loader warp][out]
};

// A block has a loader warp for each of its `kTilesPerBlock` output tiles, and two more kinds of warp.
//
// With `kResultSlices`, a conv warp for each tile computes so many n-slices, from kResultSlices * blockIdx.y
// on. With `kWeightWarps`, so many wgrad warps sum the weight gradient between n-slice blockIdx.y of the input
// and k-slice blockIdx.z of the output. A block with both needs a layer whose output is one k-slice.
template <class ThePass, int kKernel, int kKSlice, int kResultSlices, int kWeightWarps = 0,
          int kTilesPerBlock = 4>
struct Config {
  using Pass = ThePass;
  using Halo = HaloTile<kKernel, kKSlice>;
  using InputTile = HaloTile<1, kNSlice>;  // the other factor of the weight gradient

  static constexpr int kNSlices = kResultSlices;
  static constexpr int kTiles = kTilesPerBlock;
  static constexpr bool kHasConv = kNSlices > 0;
  static constexpr bool kHasWgrad = kWeightWarps > 0;
  static constexpr int kConvWarps = kHasConv ? kTiles : 0;
  static constexpr int kWgradWarps = kWeightWarps;
  static constexpr int kThreads = (kConvWarps + kWgradWarps + kTiles) * kWarp;
  static_assert(kNSlices <= 1 || !kHasWgrad);

  // Two blocks share a multiprocessor where no warp has more than 72 accumulators.
  static constexpr bool kFewAccumulators = kNSlices <= 1 && (!kHasWgrad || Halo::kVecs <= kWgradWarps);
  static constexpr int kMinBlocksPerSm = kFewAccumulators && kThreads <= 256 ? 2 : 1;
  static constexpr int kRegisters = 65536 / kThreads / kMinBlocksPerSm;

  // With wgrad warps there is one k-slice, whose weights stay.
  static constexpr int kWeightStages = kHasWgrad ? 1 : 2;
  static constexpr int kWeightsPerNSlice = kKSlice / kMmaK * Halo::kTaps * kWeightTile;

  // The loaders fill one stage while the other warps multiply the other.
  struct Shared {
    uint4 halo[2][kTiles][Halo::kSize];
    uint4 weights[kWeightStages][std::max(kNSlices * kWeightsPerNSlice, 1)];
    uint4 wgrad_input[2][kTiles][kHasWgrad ? InputTile::kSize : 1];
    uint4 epilogue_inputs[kTiles][std::max(Pass::Epilogue::kInputs * kNSlices * kTile * kWarp, 1)];
  };

  HOST_DEVICE static int block_tiles(const Params<Pass>& p) { return (p.tiles.count + kTiles - 1) / kTiles; }
  // The k-iterations of each block tile.
  HOST_DEVICE static int k_iterations(const Params<Pass>& p) {
    return kHasWgrad ? 1 : (p.source.channels + kKSlice - 1) / kKSlice;
  }
  __device__ static int first_source_channel(int k) {
    return (kHasWgrad ? static_cast<int>(blockIdx.z) : k) * kKSlice;
  }
  __device__ static int first_result_channel() {
    return static_cast<int>(blockIdx.y) * (kHasConv ? kNSlices : 1) * kNSlice;
  }
  // With at most two k-iterations, each has a stage of weights to itself, and they are loaded only once.
  __device__ static int weight_stage(int iteration, int k_iterations) {
    return k_iterations == 1 ? 0 : iteration % 2;
  }
};

}  // namespace conmatch::cuda::mma_conv
