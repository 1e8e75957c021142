// The weight gradient. Rows are (tap, input channel) in one bundle, columns its output channels, and terms
// the output's pixels. Both factors lie pixel by pixel, so both are loaded transposed.
//
// Each blockIdx.z sums a part of the pixels, and writes its tile in the order of its registers. FinishWeights
// adds up the parts in a fixed order.
#pragma once

#include "kernels/cuda/general/kernel.cuh"
#include "kernels/teams.h"

namespace conmatch::cuda::general {

struct WeightJob {
  Bundles bundles;
  Extent input;
  const Bf16 *a, *g;
  int turns;       // of one part
  float* partial;  // [blockIdx.z][blockIdx.y][blockIdx.x][j][i][thread][4]
};

template <int kColumns>
struct WeightProduct : WeightJob {
  static constexpr int kCols = kColumns;

  class Thread : Worker {
   public:
    int turns;

    __device__ explicit Thread(const WeightJob& job) : turns(job.turns), p_(job) {
      const Bundles& b = job.bundles;
      const int tiles = (b.outs + kCols - 1) / kCols, bundle = static_cast<int>(blockIdx.y) / tiles;
      const int col = static_cast<int>(blockIdx.y) % tiles * kCols + octet * kOctet;
      out_ = col < b.outs ? bundle * b.outs + col : -1;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = static_cast<int>(blockIdx.x) * kRows + (half * kLine + octet) * kOctet,
                  tap = row / b.ins;
        taps_[half] = {tap / b.s.kernel - b.s.pad(), tap % b.s.kernel - b.s.pad(),
                       tap < b.s.taps() ? bundle * b.ins + row % b.ins : -1};
      }
    }

    // The left tile holds the turn's pixels twice: with the first 64 rows, and with the rest.
    __device__ void fetch(int turn, Stage& stage) const {
      const ConvShape& s = p_.bundles.s;
      const int height = (s.height + s.stride - 1) / s.stride, width = (s.width + s.stride - 1) / s.stride;
#pragma unroll
      for (int j = 0; j < kTerms / kLinesAtOnce; ++j) {
        const int n = line + j * kLinesAtOnce,
                  pixel = (static_cast<int>(blockIdx.z) * turns + turn) * kTerms + n;
        const int image = pixel / width / height, y = pixel / width % height * s.stride,
                  x = pixel % width * s.stride;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const Tap& tap = taps_[half];
          const int at = p_.input.offset(image, y + tap.down, x + tap.across);
          stage.left.fetch(half * kTerms + n, octet, p_.a, at + tap.in, at >= 0 && tap.in >= 0);
        }
        const bool present = image < s.batch && out_ >= 0;
        if (octet * kOctet < kCols)
          stage.right.fetch(n, octet, p_.g, present ? pixel * s.out + out_ : 0, present);
      }
    }

    __device__ uint4 left(Stage& stage, int i, int k) const {
      return ldmatrix_trans(stage.left.at(warp / 2 * kTerms + 16 * k + lane / 16 * 8 + lane % 8,
                                          warp % 2 * 4 + 2 * i + lane / 8 % 2));
    }
    __device__ uint4 right(Stage& stage, int j, int k) const {
      return ldmatrix_trans(stage.right.at(16 * k + lane % 16, j + lane / 16));
    }

    __device__ void finish(const Accumulators<kCols>& acc) const {
      const int64_t block = (int64_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
      float* tile = p_.partial + block * kRows * kCols;
#pragma unroll
      for (int n = 0; n < kCols / 4; ++n)
        store_global(tile + 4 * (n * kThreads + thread), same_bits<uint4>(acc[n % 2][n / 2]));
    }

   private:
    struct Tap {
      int down, across, in;
    };

    const WeightJob& p_;
    Tap taps_[2];
    int out_;  // channels are -1 beyond the bundle's end
  };
};

// Adds up the parts, into PyTorch's layout. What lies between a bundle's groups is dropped.
struct FinishWeights {
  Bundles b;
  int tile_cols, tiles_down, size;
  const float* partial;
  float* d_weight;

  Cost cost() const { return {sizeof(float)}; }
  __device__ Terms<1> operator()(int64_t part, int at) const { return {partial[part * size + at]}; }
  __device__ void store(int at, const Terms<1>& total) const {
    const int tile = at / (kRows * tile_cols), n = at % (kRows * tile_cols) / (4 * kThreads),
              thread = at / 4 % kThreads;
    const int tiles_across = (b.outs + tile_cols - 1) / tile_cols, bundle = tile / tiles_down / tiles_across;
    const int row =
        tile % tiles_down * kRows + thread / kWarp * 32 + n % 2 * 16 + at % 4 / 2 * 8 + thread % kWarp / 4;
    const int col = tile / tiles_down % tiles_across * tile_cols + n / 2 * 8 + thread % 4 * 2 + at % 2;
    if (row >= b.s.taps() * b.ins || col >= b.outs) return;
    const int place = b.place(bundle * b.outs + col, bundle * b.ins + row % b.ins, row / b.ins);
    if (place >= 0) d_weight[place] = total[0];
  }
};

}  // namespace conmatch::cuda::general
