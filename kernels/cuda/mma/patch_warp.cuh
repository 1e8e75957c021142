// A patch warp: it loads a window chunk by chunk, multiplies it with the weights, and finishes the patch.
#pragma once

#include "kernels/cuda/mma/tiling.cuh"

namespace conmatch::cuda::mma_conv {

template <class T>
class PatchWarp {
 public:
  using W = typename T::W;

  __device__ PatchWarp(const Params<typename T::Pass>& params, typename T::Shared& shared, int warp, int lane)
      : p_(params), shared_(shared), warp_(warp), lane_(lane), share_(lane), chunks_(params.pass) {}

  __device__ void run() {
    const int sets = p_.pass.result.sets(), stride = static_cast<int>(gridDim.x);
    OctetSums sums[kGroups];
    int turn = 0;
    fetch(static_cast<int>(blockIdx.x), 0, turn);
    for (int set = static_cast<int>(blockIdx.x); set < sets; set += stride) {
      const Corner corner = p_.pass.result.corner(set, warp_);
      if constexpr (T::kGroups > 0) prefetch_for_finish(corner);
      Accumulators acc = {};
      for (int chunk = 0; chunk < chunks_.count; ++chunk, ++turn) {
        if (channel_of(chunk) < p_.pass.source.channels) {
          p_.pass.prologue(share_, channel_of(chunk), shared_.windows[turn % 2][warp_],
                           shared_.second_source[warp_]);
        }
        cp_async_wait_all();
        named_barrier<T::kThreads>();  // this turn's buffers are ready, and the last turn's are free
        const bool same_set = chunk + 1 < chunks_.count;
        if (same_set || set + stride < sets)
          fetch(same_set ? set : set + stride, same_set ? chunk + 1 : 0, turn + 1);
        if constexpr (T::kGroups > 0) multiply(turn % 2, acc);
      }
      if constexpr (T::kGroups > 0) finish(corner, acc, sums);
    }
    if constexpr (T::kGroups > 0) hand_in(sums);
  }

 private:
  static constexpr int kGroups = T::kGroups > 0 ? T::kGroups : 1;

  // [group][j][i] is the mma tile of patch rows i and i + 4. The weights are shuffled so that lane 4x + t
  // gets channels 8t + 2j and 8t + 2j + 1 of column x: over all j, one whole octet.
  using Accumulators = float[kGroups][4][4][4];

  __device__ int channel_of(int chunk) const {
    return (chunks_.first + chunk) * kChunk + share_.octet * kOctet;
  }

  // Load.
  __device__ void fetch(int set, int chunk, int turn) {
    if (chunk == 0) {
      const Corner corner = p_.pass.result.corner(set, warp_);
      share_.each(
          [&](int, int row, int col, int& offset) { offset = p_.pass.template locate<W>(corner, row, col); });
    }
    p_.pass.fetch(share_, channel_of(chunk), shared_.windows[turn % 2][warp_], shared_.second_source[warp_]);

    if (chunks_.count <= 2 && turn >= 2) return;  // up to 32 channels, the two buffers hold all the weights
    constexpr int kTile = W::kTaps * kWeightTile;
#pragma unroll
    for (int g = 0; g < T::kGroups; ++g) {
      const int group = T::kGroups * static_cast<int>(blockIdx.y) + g;
      const uint4* from = p_.weights + (group * chunks_.all + chunk) * kTile;
#pragma unroll
      for (int i = warp_ * kWarp + lane_, j = 0; j < ceil_div(kTile, kPatchWarps * kWarp);
           ++j, i += kPatchWarps * kWarp) {
        if (i < kTile) cp_async(&shared_.weights[turn % 2][g * kTile + i], from + i);
      }
    }
  }

  __device__ void prefetch_for_finish(const Corner& corner) const {
#pragma unroll
    for (int row = 0; row < kPatch; row += 4) {
      const int at =
          p_.pass.result.offset(corner.image, corner.y + row + lane_ / kPatch, corner.x + lane_ % kPatch);
      if (at >= 0) p_.pass.prefetch_for_epilogue(at + kGroups * kGroup * static_cast<int>(blockIdx.y));
    }
  }

  // Compute. The A fragment of window rows r and r + 4 serves every vertical tap that reaches it.
  __device__ void multiply(int buffer, Accumulators& acc) const {
    constexpr int kFragments = 3 * W::kStep + W::kKernel;
    const uint4* rows = &shared_.windows[buffer][warp_][lane_ / 16 * W::kPlane +
                                                        lane_ / 8 % 2 * 4 * W::kStep * W::kSide + lane_ % 8];
    const uint4* weights = &shared_.weights[buffer][lane_];
#pragma unroll
    for (int dx = 0; dx < W::kKernel; ++dx) {
      uint4 a[kFragments];
#pragma unroll
      for (int r = 0; r < kFragments; ++r) a[r] = ldmatrix(rows + r * W::kSide + W::place_of(dx));
#pragma unroll
      for (int dy = 0; dy < W::kKernel; ++dy) {
#pragma unroll
        for (int pair = 0; pair < 2 * kGroups; ++pair) {
          const int g = pair / 2, j = pair % 2 * 2;
          const uint4 b = weights[(g * W::kTaps + dy * W::kKernel + dx) * kWeightTile + pair % 2 * kWarp];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            mma(acc[g][j][i], a[i * W::kStep + dy], b.x, b.y);
            mma(acc[g][j + 1][i], a[i * W::kStep + dy], b.z, b.w);
          }
        }
      }
    }
  }

  // Finish, straight from the registers. Several rows are loaded before the first is needed.
  __device__ void finish(const Corner& corner, const Accumulators& acc, OctetSums (&sums)[kGroups]) const {
    using Epilogue = typename T::Pass::Epilogue;
    constexpr int kRows = T::kGradientChunks > 0 ? kPatch : kPatch / 2 / T::Pass::kSources * (3 - kGroups);
    const Extent& result = p_.pass.result;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const int channel = (kGroups * static_cast<int>(blockIdx.y) + g) * kGroup + lane_ % 4 * kOctet;
      const int top = result.offset(corner.image, corner.y, corner.x + lane_ / 4);
      const int rows = top < 0 || channel >= result.channels ? 0 : result.height - corner.y;
      if (rows == 0) continue;
      const auto at = [&](int row) { return top + row * result.width * result.channels + channel; };
      const Epilogue epilogue(p_.pass, channel);
#pragma unroll
      for (int first = 0; first < kPatch; first += kRows) {
        typename Epilogue::Inputs inputs[kRows] = {};
#pragma unroll
        for (int row = first; row < first + kRows; ++row) {
          if (row < rows) inputs[row - first] = epilogue.load(at(row));
        }
#pragma unroll
        for (int row = first; row < first + kRows; ++row) {
          const Octet raw = Octet::map([&](int c) { return acc[g][c / 2][row % 4][row / 4 * 2 + c % 2]; });
          if (row < rows) epilogue.finish(at(row), raw, inputs[row - first], sums[g]);
        }
      }
    }
  }

  // Adds up the warp's eight columns, into [2][kGroups * kGroup].
  __device__ void hand_in(const OctetSums (&sums)[kGroups]) const {
    auto* totals = reinterpret_cast<float*>(shared_.warp_sums[warp_]);
#pragma unroll
    for (int n = 0; n < 2 * kGroups * kOctet; ++n) {
      const int which = n / (kGroups * kOctet), g = n / kOctet % kGroups, c = n % kOctet;
      float total = which == 0 ? sums[g].first[c] : sums[g].second[c];
      for (int span = 4; span < kWarp; span *= 2) total += __shfl_xor_sync(~0U, total, span);
      if (lane_ < 4) totals[(which * kGroups + g) * kGroup + lane_ * kOctet + c] = total;
    }
  }

  const Params<typename T::Pass>& p_;
  typename T::Shared& shared_;
  int warp_, lane_;
  Share<W> share_;
  typename T::Chunks chunks_;
};

}  // namespace conmatch::cuda::mma_conv
