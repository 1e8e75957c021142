// A wgrad warp sums the weight gradient from the halo tiles that the data gradient needs anyway:
//
//   d_weight[flipped tap][in][out] += sum over pixels of activated_x[pixel][in] * halo[pixel + tap][out]
//
// Here the depth of an mma is pixels: rows i and i + 4 of an output tile. A warp takes an n-slice of the input
// and one or two Vec8 of the output, for all tiles, and keeps its sums in registers until the kernel ends.
#pragma once

#include "kernels/cuda/mma/config.cuh"

namespace conmatch::cuda::mma_conv {

template <class C>
class WgradWarp {
 public:
  __device__ WgradWarp(const Params<Dgrad>& params, typename C::Shared& shared, int warp)
      : p_(params), shared_(shared), first_vec_(warp * kVecs) {}

  __device__ void run() {
    Accumulators acc = {};
    int stage = 0;
    named_barrier<C::kThreads>();  // The first stage is full.
    for (int block_tile = static_cast<int>(blockIdx.x); block_tile < C::block_tiles(p_);
         block_tile += static_cast<int>(gridDim.x)) {
#pragma unroll
      for (int tile = 0; tile < C::kTiles; ++tile) {
        multiply(shared_.wgrad_input[stage][tile], shared_.halo[stage][tile], acc);
      }
      named_barrier<C::kThreads>();
      stage = 1 - stage;
    }
    finish(acc);
  }

 private:
  using Halo = typename C::Halo;
  static constexpr int kVecs = Halo::kVecs / C::kWgradWarps;

  // [tap][m][v] is the mma tile of the input channels from 16m on, and the warp's Vec8 v of the output.
  using Accumulators = float[Halo::kTaps][2][kVecs][4];

  // Compute. Both factors lie pixel by pixel, so both are loaded transposed.
  __device__ void multiply(const uint4* input, const uint4* halo, Accumulators& acc) const {
    constexpr int kInputPlane = C::InputTile::kPlane;
    const int matrix = static_cast<int>(threadIdx.x % kWarp / 8);
    const int x = static_cast<int>(threadIdx.x % 8);
    input += matrix % 2 * kInputPlane + matrix / 2 * 4 * kTile + x;
    halo += first_vec_ * Halo::kPlane + (matrix / 2 + matrix % 2 * 4) * Halo::kSide + x;

    // One load gives two B fragments: of halo rows r and r + 4, and of rows r + 1 and r + 5.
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

  __device__ void finish(const Accumulators& acc) const {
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
        writer.store(acc[tap][m][v], C::first_result_channel() + 16 * m,
                     C::first_source_channel(0) + (first_vec_ + v) * kVec);
      }
    }
  }

  const Params<Dgrad>& p_;
  typename C::Shared& shared_;
  int first_vec_;
};

}  // namespace conmatch::cuda::mma_conv
