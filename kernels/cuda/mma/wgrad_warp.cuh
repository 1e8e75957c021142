// A wgrad warp sums the weight gradient from the halo tiles that the data gradient needs anyway:
//
//   d_weight[flipped tap][in][out] += sum over pixels of activated_x[pixel][in] * halo[pixel + tap][out]
//
// Here the depth of an mma is pixels: rows i and i + 4 of an output tile. A warp takes an n-slice of the
// input and one or two Vec8 of the output, for all tiles, and keeps its sums in registers until the kernel
// ends.
#pragma once

#include "kernels/cuda/mma/config.cuh"

namespace conmatch::cuda::mma_conv {

template <class C>
class WgradWarp {
 public:
  __device__ WgradWarp(const typename C::Params& params, typename C::Shared& shared, int warp)
      : p_(params), shared_(shared), group_((C::kConvWarps + warp) / C::kTiles) {}

  __device__ void run() {
    Accumulators acc = {};
    float bias[kVecs][4] = {};
    typename C::Pipeline pipeline;
    for (int first = 0; first < p_.tiles.own_count(); first += C::kTiles) {
      const int stage = pipeline.stage();
      pipeline.consumer_wait(group_);
#pragma unroll kIsAlone ? C::kTiles : 1
      for (int tile = 0; tile < C::kTiles; ++tile) {
        multiply(shared_.wgrad_input[stage][tile], shared_.halo[stage][tile], acc);
      }
      sum_bias(stage, bias);
      pipeline.consumer_release();
    }
    store_weights(acc);
    store_bias(bias);
  }

 private:
  using Halo = typename C::Halo;
  static constexpr int kVecs = Halo::kVecs / C::kWgradWarps;
  // No other warp on its scheduler multiplies, so it must hide its own latencies, and has the registers to.
  static constexpr bool kIsAlone = !C::kHasConv;

  // [tap][m][v] is the mma tile of the input channels from 16m on, and the warp's Vec8 v of the output.
  using Accumulators = float[Halo::kTaps][2][kVecs][4];

  __device__ static int first_vec() {
    return (static_cast<int>(threadIdx.x / kWarp) - C::kConvWarps) * kVecs;
  }

  // Compute. Both factors lie pixel by pixel, so both are loaded transposed.
  __device__ void multiply(const uint4* input, const uint4* halo, Accumulators& acc) const {
    constexpr int kInputPlane = C::InputTile::kPlane;
    const int matrix = static_cast<int>(threadIdx.x % kWarp / 8);
    const int x = static_cast<int>(threadIdx.x % 8);
    input += matrix % 2 * kInputPlane + matrix / 2 * 4 * kTile + x;
    halo += first_vec() * Halo::kPlane + (matrix / 2 + matrix % 2 * 4) * Halo::kSide + x;

    // One load gives two B fragments: of halo rows r and r + 4, and of rows r + 1 and r + 5. Each is loaded
    // when the first tap reaches it, and step i reads the fragments from i to i + 2 * kPad.
    uint4 b[2 + Halo::kPad][Halo::kKernel][kVecs];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int r = i == 0 ? 0 : i + 2 * Halo::kPad; r <= i + 2 * Halo::kPad; ++r) {
#pragma unroll
        for (int each = 0; each < Halo::kKernel * kVecs && r % 2 == 0; ++each) {
          const int dx = each / kVecs;
          const int v = each % kVecs;
          b[r / 2][dx][v] = ldmatrix_trans(halo + v * Halo::kPlane + r * Halo::kSide + dx);
        }
      }
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const uint4 a = ldmatrix_trans(input + 2 * m * kInputPlane + i * kTile);
#pragma unroll
        for (int each = 0; each < Halo::kTaps * kVecs; ++each) {
          const int tap = each / kVecs;
          const int r = i + tap / Halo::kKernel;
          const uint4& two = b[r / 2][tap % Halo::kKernel][each % kVecs];
          mma(acc[tap][m][each % kVecs], a, r % 2 == 0 ? two.x : two.z, r % 2 == 0 ? two.y : two.w);
        }
      }
    }
  }

  // The bias gradient is the same sum with ones for x. The n-slices share it out, half a tile at a time. Two
  // halves are all that a block of a wide layer has, and without a branch they overlap with the other work.
  __device__ void sum_bias(int stage, float (&bias)[kVecs][4]) const {
    constexpr int kUnconditional = kIsAlone ? 2 : 0;
    int half = static_cast<int>(blockIdx.y);
#pragma unroll
    for (int i = 0; i < kUnconditional; ++i, half += static_cast<int>(gridDim.y))
      add_half_tile(stage, half, bias);
#pragma unroll 1
    for (; half < 2 * C::kTiles; half += static_cast<int>(gridDim.y)) add_half_tile(stage, half, bias);
  }

  __device__ void add_half_tile(int stage, int half, float (&bias)[kVecs][4]) const {
    const uint32_t ones = half < 2 * C::kTiles ? 0x3f803f80U : 0;
    const int lane = static_cast<int>(fresh_lane_id());
    const uint4* rows =
        shared_.halo[stage][half / 2 % C::kTiles] + Halo::place({half % 2 * 4 + lane / 8, lane % 8});
#pragma unroll
    for (int v = 0; v < kVecs; ++v) {
      const uint4 b = ldmatrix_trans(rows + (first_vec() + v) * Halo::kPlane);
      mma(bias[v], {ones, ones, ones, ones}, b.x, b.y);
      mma(bias[v], {ones, ones, ones, ones}, b.z, b.w);
    }
  }

  __device__ int first_channel_of(int v) const {
    return C::first_source_channel(0) + (first_vec() + v) * kVec;
  }

  __device__ void store_bias(const float (&bias)[kVecs][4]) const {
    const int outs = p_.source.channels;
    const MatrixWriter writer{p_.partial_bias + (blockIdx.x * gridDim.y + blockIdx.y) * outs, 1, outs, 0};
#pragma unroll
    for (int v = 0; v < kVecs; ++v) writer.store(bias[v], 0, first_channel_of(v));
  }

  __device__ void store_weights(const Accumulators& acc) const {
    const int ins = p_.wgrad_input.channels;
    const int outs = p_.source.channels;
#pragma unroll
    for (int tap = 0; tap < Halo::kTaps; ++tap) {
      const int64_t matrix = int64_t{blockIdx.x} * Halo::kTaps + Halo::kTaps - 1 - tap;
      const MatrixWriter writer{p_.partial_weights + matrix * ins * outs, ins, outs, outs};
#pragma unroll
      for (int each = 0; each < 2 * kVecs; ++each) {
        const int m = each / kVecs;
        const int v = each % kVecs;
        writer.store(acc[tap][m][v], C::first_result_channel() + 16 * m, first_channel_of(v));
      }
    }
  }

  const typename C::Params& p_;
  typename C::Shared& shared_;
  int group_;
};

}  // namespace conmatch::cuda::mma_conv
