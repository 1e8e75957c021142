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
  float* partial_sums = nullptr;     // optional, [blockIdx.x][tile][2][result channels]
  float* partial_weights = nullptr;  // [blockIdx.x][tap][in][out]
  float* partial_bias = nullptr;     // [blockIdx.x][blockIdx.y][out]
};

// The warps of a block. Each of its output tiles has a loader warp.
struct Warps {
  int tiles = 4;
  // The conv warps of each tile, and the n-slices that each of them computes. They start at blockIdx.y.
  int conv_per_tile = 1;
  int n_slices = 1;
  // Wgrad warps sum the weight gradient between n-slice blockIdx.y of the input and k-slice blockIdx.z of the
  // output. A block that also has conv warps needs a layer whose output is one k-slice.
  int wgrad = 0;
};

template <class ThePass, int kKernel, int kKSlice, Warps kWarps>
struct Config {
  using Pass = ThePass;
  using Halo = HaloTile<kKernel, kKSlice>;
  using InputTile = HaloTile<1, kNSlice>;  // the other factor of the weight gradient

  static constexpr int kTiles = kWarps.tiles;
  static constexpr int kConvWarpsPerTile = kWarps.conv_per_tile;
  static constexpr int kWarpNSlices = kWarps.n_slices;
  static constexpr int kNSlices = kConvWarpsPerTile * kWarpNSlices;
  static constexpr int kConvWarps = kTiles * kConvWarpsPerTile;
  static constexpr int kWgradWarps = kWarps.wgrad;
  static constexpr int kThreads = (kConvWarps + kWgradWarps + kTiles) * kWarp;
  static constexpr bool kHasConv = kConvWarps > 0;
  static constexpr bool kHasWgrad = kWgradWarps > 0;
  static_assert(kNSlices <= 1 || !kHasWgrad);

  // Two small blocks share a multiprocessor, where no warp has more than 72 accumulators.
  static constexpr bool kFewAccumulators = kWarpNSlices == 1 && (!kHasWgrad || Halo::kVecs <= kWgradWarps);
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
