// A gradient warp: it sums the weight gradient from the windows that the patch warps have loaded anyway,
//
//   d_weight[flipped tap][in][out] += sum over a patch's pixels of activated_x[pixel][in] * window[pixel +
//   tap][out].
//
// Here the depth of an mma is pixels: patch rows i and i + 4. Each of the four warps takes 16 input channels
// and one octet of every chunk, for all patches, and keeps its sums in registers until the kernel ends.
#pragma once

#include "kernels/cuda/mma/tiling.cuh"

namespace conmatch::cuda::mma_conv {

template <class T>
class GradientWarp {
 public:
  using W = typename T::W;

  __device__ GradientWarp(const Params<BackwardPass>& params, typename T::Shared& shared, int warp, int lane)
      : p_(params), shared_(shared), warp_(warp), lane_(lane), chunks_(params.pass) {}

  __device__ void run() {
    const int sets = p_.pass.result.sets(), stride = static_cast<int>(gridDim.x);
    Accumulators acc[T::kGradientChunks] = {};
    fetch(static_cast<int>(blockIdx.x), 0);
    for (int set = static_cast<int>(blockIdx.x), round = 0, turn = 0; set < sets; set += stride, ++round) {
      cp_async_wait_all();
      activate(set, round % 2);
#pragma unroll
      for (int chunk = 0; chunk < T::kGradientChunks; ++chunk) {
        if (chunk >= chunks_.count) break;
        named_barrier<T::kThreads>();  // the same barrier as the patch warps'
        if (chunk == 0 && set + stride < sets) fetch(set + stride, 1 - round % 2);
        multiply(round % 2, turn++ % 2, acc[chunk]);
      }
    }
#pragma unroll
    for (int chunk = 0; chunk < T::kGradientChunks; ++chunk) finish(chunk, acc[chunk]);
  }

 private:
  using Accumulators = float[W::kTaps + 1][4];  // the last is the bias: the same sum with ones for x

  // Load. Each warp brings in the input under one patch, a lane taking one octet of one column.
  __device__ int channel() const { return static_cast<int>(blockIdx.y) * kGroup + lane_ % 4 * kOctet; }

  __device__ void each_row(int set, int buffer, const auto& body) const {
    const Extent& input = p_.pass.result;
    const Corner corner = input.corner(set, warp_);
    uint4* column = &shared_.inputs[buffer][warp_][lane_ % 4 * T::kInputPlane + lane_ / 4];
#pragma unroll
    for (int row = 0; row < kPatch; ++row) {
      const int offset = input.offset(corner.image, corner.y + row, corner.x + lane_ / 4);
      body(column + row * kPatch, offset >= 0 && channel() < input.channels, offset + channel());
    }
  }

  __device__ void fetch(int set, int buffer) const {
    each_row(set, buffer,
             [&](uint4* to, bool present, int at) { cp_async(to, p_.pass.x + (present ? at : 0), present); });
  }

  __device__ void activate(int set, int buffer) const {
    if (p_.pass.pre.affine == nullptr || channel() >= p_.pass.result.channels) return;
    const Activator activator(p_.pass.pre, p_.pass.result.channels, channel());
    each_row(set, buffer, [&](uint4* octet, bool present, int) {
      if (present) *octet = activator(*octet);
    });
  }

  // Compute. Both factors lie pixel by pixel, so both are loaded transposed.
  __device__ bool sums_bias() const { return blockIdx.y == 0 && warp_ < 2; }

  __device__ void multiply(int input_buffer, int window_buffer, Accumulators& acc) const {
    constexpr uint32_t kOnes = 0x3f803f80U;
    constexpr int kFragments = 3 + W::kKernel;
    const int matrix = lane_ / 8, x = lane_ % 8;
#pragma unroll 2
    for (int patch = 0; patch < kPatchWarps; ++patch) {
      const uint4* input =
          &shared_.inputs[input_buffer][patch]
                         [(warp_ / 2 * 2 + matrix % 2) * T::kInputPlane + matrix / 2 * 4 * kPatch + x];
      const uint4* window =
          &shared_.windows[window_buffer][patch]
                          [warp_ % 2 * W::kPlane + (matrix / 2 + matrix % 2 * 4) * W::kSide + x];
      uint4 a[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) a[i] = ldmatrix_trans(input + i * kPatch);
#pragma unroll
      for (int dx = 0; dx < W::kKernel; ++dx) {
        uint32_t b[kFragments][2];  // window rows r and r + 4
#pragma unroll
        for (int r = 0; r < kFragments; r += 2) {
          const uint4 two = ldmatrix_trans(window + r * W::kSide + dx);
          b[r][0] = two.x, b[r][1] = two.y, b[r + 1][0] = two.z, b[r + 1][1] = two.w;
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#pragma unroll
          for (int dy = 0; dy < W::kKernel; ++dy)
            mma(acc[dy * W::kKernel + dx], a[i], b[i + dy][0], b[i + dy][1]);
          if (dx == W::kPad && sums_bias())
            mma(acc[W::kTaps], {kOnes, kOnes, kOnes, kOnes}, b[i + W::kPad][0], b[i + W::kPad][1]);
        }
      }
    }
  }

  // Finish. A lane has two output channels for two input channels; trading with its neighbour gives it
  // four for one, which is 16 bytes.
  __device__ void finish(int chunk, const Accumulators& acc) const {
    const int ins = p_.pass.result.channels, outs = p_.pass.source.channels;
    const bool odd = lane_ % 2 == 1;
    const int in = static_cast<int>(blockIdx.y) * kGroup + warp_ / 2 * 16 + lane_ / 4 + (odd ? 8 : 0);
    const int out = (chunks_.first + chunk) * kChunk + warp_ % 2 * kOctet + lane_ % 4 / 2 * 4;
    float* partial = p_.partial_weights + int64_t{blockIdx.x} * (W::kTaps * ins + 1) * outs + out;
#pragma unroll
    for (int tap = 0; tap <= W::kTaps; ++tap) {
      const float(&d)[4] = acc[tap];
      const float first = __shfl_xor_sync(~0U, odd ? d[0] : d[2], 1),
                  second = __shfl_xor_sync(~0U, odd ? d[1] : d[3], 1);
      const float4 four = odd ? float4{first, second, d[2], d[3]} : float4{d[0], d[1], first, second};
      const int row = tap < W::kTaps ? (W::kTaps - 1 - tap) * ins + in : W::kTaps * ins;
      if (out < outs && (tap < W::kTaps ? in < ins : in == 0))
        store_global(partial + row * outs, same_bits<uint4>(four));
    }
  }

  const Params<BackwardPass>& p_;
  typename T::Shared& shared_;
  int warp_, lane_;
  typename T::Chunks chunks_;
};

}  // namespace conmatch::cuda::mma_conv
