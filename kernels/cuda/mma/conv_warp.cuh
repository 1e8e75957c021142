// A conv warp multiplies a halo tile with the weights of one n-slice, k-slice by k-slice, and runs the
// epilogue.
#pragma once

#include "kernels/cuda/mma/config.cuh"

namespace conmatch::cuda::mma_conv {

template <class C>
class ConvWarp {
 public:
  // The second group starts at the third tile, so that half a block tile still keeps four schedulers busy.
  __device__ ConvWarp(const typename C::Params& params, typename C::Shared& shared, int warp)
      : p_(params),
        shared_(shared),
        warp_(warp),
        group_(warp / C::kTiles),
        tile_((warp + 2 * group_) % C::kTiles) {}

  __device__ void run() {
    typename C::Pipeline pipeline;
    shared_.sums.clear(warp_);
    clear_epilogue_inputs();
    for (int first = 0; first < p_.tiles.own_count(); first += C::kTiles) {
      const bool exists = first + tile_ < p_.tiles.own_count();
      const TileCoord tile = p_.tiles.own(first + tile_);
      fetch_epilogue_inputs(column_of(tile));
      Accumulators acc;
      initialize(acc);
#pragma unroll 1
      for (int k = 0; k < C::k_iterations(p_); ++k) {
        const uint4* weights =
            shared_.weights[C::weight_stage(p_, pipeline)] + n_slice() * C::kWeightsPerNSlice;
        pipeline.consumer_wait(group_);
        if (exists) multiply(shared_.halo[pipeline.stage()][tile_], weights, acc);
        // The epilogue is to overlap with the wgrad warps' next tiles, and not to run ahead of them.
        pipeline.consumer_release(C::kHasWgrad);
      }
      // No address or coefficient is kept through the main loop, for want of registers.
      lane_ = fresh_lane_id();
      shared_.sums.warp_reduce(warp_, finish(column_of(tile), acc));
    }
  }

 private:
  using Halo = typename C::Halo;
  using Epilogue = typename C::Epilogue;

  // [j][i] is mma tile j of the n-slice, for rows i and i + 4 of the output tile. Lane 4x + t has column x,
  // and over all j one whole Vec8.
  using Accumulators = float[4][4][4];
  __device__ static float& element(Accumulators& acc, int row, int c) {
    return acc[c / 2][row % 4][row / 4 * 2 + c % 2];
  }

  __device__ int lane() const { return static_cast<int>(lane_ % kWarp); }
  __device__ int n_slice() const { return C::kNSlices > 1 ? group_ : 0; }
  __device__ int channel() const {
    return C::first_result_channel() + n_slice() * kNSlice + lane() % 4 * kVec;
  }
  // A lane past the last channel computes with the coefficients of the first, and stores nothing.
  __device__ int coefficient_channel() const { return channel() < p_.epilogue.channels ? channel() : 0; }

  // The phases come in an order that gives the schedulers five taps and four.
  __device__ int phase_y() const { return C::kStride == 1 ? 0 : group_ / 2; }
  __device__ int phase_x() const { return C::kStride == 1 ? 0 : (group_ + group_ / 2) % 2; }

  // A lane's part of an output tile, in the result.
  struct Column {
    int top, pitch, rows;

    __device__ int at(int row) const { return top + row * pitch; }
  };
  __device__ Column column_of(const TileCoord& tile) const {
    const int y = tile.y * C::kStride + phase_y();
    const int x = (tile.x + lane() / 4) * C::kStride + phase_x();
    const int channels = p_.epilogue.channels;
    const bool exists = (y < p_.result_height) & (x < p_.result_width) & (channel() < channels);
    return {exists ? ((tile.image * p_.result_height + y) * p_.result_width + x) * channels + channel() : 0,
            C::kStride * p_.result_width * channels,
            exists ? (p_.result_height - y + C::kStride - 1) / C::kStride : 0};
  }

  // Load. What the epilogue reads waits in shared memory, where each lane has places of its own.
  __device__ uint4& epilogue_input(int input, int row) const {
    return shared_.epilogue_inputs[warp_][(input * kTile + row) * kWarp + lane()];
  }

  __device__ void clear_epilogue_inputs() const {
#pragma unroll
    for (int i = 0; i < Epilogue::kInputs * kTile; ++i) epilogue_input(i / kTile, i % kTile) = {};
  }

  __device__ void fetch_epilogue_inputs(const Column& column) const {
#pragma unroll
    for (int input = 0; input < Epilogue::kInputs; ++input) {
      const Bf16* tensor = p_.epilogue.inputs[input];
      if (tensor == nullptr) continue;
#pragma unroll
      for (int row = 0; row < kTile; ++row) {
        if (row < column.rows) cp_async(&epilogue_input(input, row), tensor + column.at(row));
      }
    }
  }

  __device__ void initialize(Accumulators& acc) const {
    const Vec8 initial = p_.epilogue.initial(coefficient_channel());
#pragma unroll
    for (int i = 0; i < kTile * kVec; ++i) element(acc, i / kVec, i % kVec) = initial[i % kVec];
  }

  // Compute. Along one axis, these are the taps that reach a phase, and where each of them reads the halo
  // tile. At stride 2, an even pixel 2i gets the middle tap from i, and an odd one the outer taps from i and
  // i + 1.
  template <int kPhase>
  struct Taps {
    static constexpr int kCount = C::kStride == 1 ? Halo::kKernel : 1 + kPhase;
    static constexpr int kFirstShift = C::kStride - 1;
    HOST_DEVICE static constexpr int tap(int i) { return C::kStride == 1 ? i : 1 - kPhase + 2 * i; }
  };

  __device__ void multiply(const uint4* halo, const uint4* weights, Accumulators& acc) const {
    if constexpr (C::kStride > 1) {
      if (phase_y() == 1 && phase_x() == 1) return multiply_taps<Taps<1>, Taps<1>>(halo, weights, acc);
      if (phase_y() == 1) return multiply_taps<Taps<1>, Taps<0>>(halo, weights, acc);
      if (phase_x() == 1) return multiply_taps<Taps<0>, Taps<1>>(halo, weights, acc);
    }
    multiply_taps<Taps<0>, Taps<0>>(halo, weights, acc);
  }

  // The A fragment of halo rows r and r + 4 serves every vertical tap that reaches it.
  template <class Down, class Across>
  __device__ void multiply_taps(const uint4* halo, const uint4* weights, Accumulators& acc) const {
    constexpr int kFragments = 3 + Down::kCount;
    halo += lane() / 16 * Halo::kPlane + (lane() / 8 % 2 * 4 + Down::kFirstShift) * Halo::kSide + lane() % 8 +
            Across::kFirstShift;
#pragma unroll
    for (int step = 0; step < Halo::kChannels / kMmaK * Across::kCount; ++step) {
      const int k = step / Across::kCount;
      const int dx = step % Across::kCount;
      uint4 a[kFragments];
#pragma unroll
      for (int r = 0; r < kFragments; ++r)
        a[r] = ldmatrix(halo + 2 * k * Halo::kPlane + r * Halo::kSide + dx);
#pragma unroll
      for (int dy = 0; dy < Down::kCount; ++dy) {
        const int tap = Down::tap(dy) * Halo::kKernel + Across::tap(dx);
#pragma unroll
        for (int j = 0; j < 4; j += 2) {
          const uint4 b = weights[(k * Halo::kTaps + tap) * kWeightTile + j / 2 * kWarp + lane()];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            mma(acc[j][i], a[i + dy], b.x, b.y);
            mma(acc[j + 1][i], a[i + dy], b.z, b.w);
          }
        }
      }
    }
  }

  // Finish, straight from the registers.
  __device__ LaneSums finish(const Column& column, Accumulators& acc) const {
    const typename Epilogue::Op op(p_.epilogue, coefficient_channel());
    LaneSums sums;
    cp_async_wait_all();
#pragma unroll
    for (int row = 0; row < kTile; ++row) {
      if (row >= column.rows) continue;
      uint4 inputs[Epilogue::kInputs];
#pragma unroll
      for (int input = 0; input < Epilogue::kInputs; ++input) inputs[input] = epilogue_input(input, row);
      const Vec8 raw = Vec8::map([&](int c) { return element(acc, row, c); });
      store_global(p_.epilogue.output + column.at(row), op(raw, inputs, sums));
    }
    return sums;
  }

  const typename C::Params& p_;
  typename C::Shared& shared_;
  int warp_, group_, tile_;
  unsigned lane_ = fresh_lane_id();
};

}  // namespace conmatch::cuda::mma_conv
