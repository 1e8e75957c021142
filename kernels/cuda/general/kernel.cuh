// The general tensor-core convolution, as a matrix product whose factors are gathered on their way in.
//
// NHWC bf16, fp32 sums. One block: 128 rows by 32 or 64 columns, a warp for each 32 rows, 64 terms a turn,
// with the next turn's copies in flight. A turn copies 24 KB for 1 MFLOP at 64 columns: 43 FLOP/byte, so on
// an H100 it should be bound by the second-level cache, which serves every tap anew.
//
// A `Product` says what rows, columns and terms are (pixel_product.cuh, weight_product.cuh). Octets are those
// of ../mma/patch.cuh.
#pragma once

#include "kernels/cuda/mma/patch.cuh"

namespace conmatch::cuda::general {

using mma_conv::Extent;
using mma_conv::kOctet;
using mma_conv::Octet;

constexpr int kRows = 128, kTerms = 64, kThreads = 128;
constexpr int kLine = 8;                        // octets in a line of shared memory: all 32 banks
constexpr int kLinesAtOnce = kThreads / kLine;  // a thread copies the same octet of every 16th line

// Each line has its octets in another order, so that one octet of eight lines lies in all the banks.
template <int kLines>
struct Tile {
  uint4 lines[kLines][kLine];

  __device__ uint4* at(int line, int octet) { return &lines[line][octet ^ line % kLine]; }
  // Starts a copy from tensor[offset], or of zeros if the octet is not `present`.
  __device__ void fetch(int line, int octet, const Bf16* tensor, int offset, bool present) {
    cp_async(at(line, octet), tensor + (present ? offset : 0), present);
  }
};

struct Stage {
  Tile<kRows> left;
  Tile<kTerms> right;
};
constexpr size_t kSharedBytes = 2 * sizeof(Stage);
static_assert(kSharedBytes <= 48 << 10, "what a block may have without asking");

// A thread's part in copying, and in multiplying.
struct Worker {
  int thread = static_cast<int>(threadIdx.x);
  int line = thread / kLine, octet = thread % kLine, warp = thread / kWarp, lane = thread % kWarp;
};

// [i][j] is the mma tile of the warp's rows from 16i on, and the columns from 8j on.
template <int kCols>
using Accumulators = float[2][kCols / 8][4];

template <class Product>
__global__ void __launch_bounds__(kThreads, 2) implicit_gemm(const Product product) {
  Stage* stages = shared_memory<Stage>();
  const typename Product::Thread thread(product);
  Accumulators<Product::kCols> acc = {};
  if (thread.turns > 0) thread.fetch(0, stages[0]);
  for (int turn = 0; turn < thread.turns; ++turn) {
    cp_async_wait_all();
    __syncthreads();  // this turn's stage is ready, and the last turn's is free
    if (turn + 1 < thread.turns) thread.fetch(turn + 1, stages[(turn + 1) % 2]);
    Stage& stage = stages[turn % 2];
#pragma unroll
    for (int k = 0; k < kTerms / 16; ++k) {
      const uint4 a[] = {thread.left(stage, 0, k), thread.left(stage, 1, k)};
#pragma unroll
      for (int j = 0; j < Product::kCols / 8; j += 2) {
        const uint4 b = thread.right(stage, j, k);  // tiles j and j + 1
#pragma unroll
        for (int i = 0; i < 2; ++i) mma(acc[i][j], a[i], b.x, b.y), mma(acc[i][j + 1], a[i], b.z, b.w);
      }
    }
  }
  thread.finish(acc);
}

// A layer as `count` ungrouped ones side by side, each from `ins` channels to `outs`. Narrow groups are
// merged, with zeros between their weights, until they fill 32 columns. An image's channels are padded to an
// octet.
struct Bundles {
  ConvShape s;
  int count = s.groups, ins = 0, outs = 0;

  explicit Bundles(const ConvShape& shape) : s(shape) {
    const auto is_whole = [&](int channels) {
      return channels / count >= 32 && channels / count % kOctet == 0;
    };
    while (count > 1 && !(s.groups % count == 0 && is_whole(s.in) && is_whole(s.out))) --count;
    ins = std::max(s.in / count, kOctet), outs = s.out / count;
  }

  Extent input() const { return {s.batch, s.height, s.width, count * ins}; }
  Extent output() const { return {s.batch, s.out_height(), s.out_width(), s.out}; }

  // The place in PyTorch's weights, or -1 for a zero. Both channels count from the layer's first.
  __device__ int place(int out, int in, int tap) const {
    const int each = s.in / s.groups, within = in - out / (s.out / s.groups) * each;
    return within >= 0 && within < each ? (out * each + within) * s.taps() + tap : -1;
  }
};

}  // namespace conmatch::cuda::general
