// A conv warp multiplies a halo tile with the weights, k-slice by k-slice, and runs the epilogue.
#pragma once

#include "kernels/cuda/mma/config.cuh"

namespace conmatch::cuda::mma_conv {

template <class C>
class ConvWarp {
 public:
  __device__ ConvWarp(const Params<typename C::Pass>& params, typename C::Shared& shared, int warp)
      : p_(params),
        shared_(shared),
        tile_(warp / C::kConvWarpsPerTile),
        first_slice_(warp % C::kConvWarpsPerTile * kNSlices) {}

  __device__ void run() {
    const int k_iterations = C::k_iterations(p_);
    WarpSums sums[kNSlices];
    int iteration = 0;
    clear_epilogue_inputs();
    named_barrier<C::kThreads>();  // The first stage is full.
    for (int first = 0; first < p_.tiles.own_count(); first += C::kTiles) {
      const bool exists = first + tile_ < p_.tiles.own_count();
      const TileCoord tile = p_.tiles.own(first + tile_);
      fetch_epilogue_inputs(tile);
      Accumulators acc;
      initialize(acc);
#pragma unroll 1
      for (int k = 0; k < k_iterations; ++k, ++iteration) {
        const uint4* weights = shared_.weights[C::weight_stage(iteration, k_iterations)];
        if (exists) multiply(shared_.halo[iteration % 2][tile_], weights + first_slice_ * C::kWeightsPerNSlice, acc);
        // The barrier comes before the epilogue, so that the other warps have work in the meantime.
        named_barrier<C::kThreads>();
      }
      finish(tile, acc, sums);
    }
    store_sums(sums);
  }

 private:
  using Halo = typename C::Halo;
  using Epilogue = typename C::Pass::Epilogue;
  static constexpr int kNSlices = C::kWarpNSlices;

  // [n][j][i] is mma tile j of n-slice n, for rows i and i + 4 of the output tile. Lane 4x + t has column x,
  // and over all j one whole Vec8.
  using Accumulators = float[kNSlices][4][4][4];
  __device__ static float& element(Accumulators& acc, int n, int row, int c) {
    return acc[n][c / 2][row % 4][row / 4 * 2 + c % 2];
  }

  __device__ static int lane() { return static_cast<int>(threadIdx.x % kWarp); }
  __device__ int first_channel_of(int n) const { return C::first_result_channel() + (first_slice_ + n) * kNSlice; }
  __device__ int channel_of(int n) const { return first_channel_of(n) + lane() % 4 * kVec; }
  // A lane past the last channel computes with the coefficients of the first, and stores nothing.
  __device__ int coefficients_of(int n) const { return channel_of(n) < p_.epilogue.channels ? channel_of(n) : 0; }

  // A lane's part of one n-slice of an output tile.
  struct Column {
    int top, pitch, rows;

    __device__ int at(int row) const { return top + row * pitch; }
  };
  __device__ Column column_of(const TileCoord& tile, int n) const {
    const int channels = p_.epilogue.channels;
    const bool exists = p_.tiles.contains(tile, {0, lane() / 4}) & (channel_of(n) < channels);
    return {(tile.pixel + lane() / 4) * channels + channel_of(n), p_.tiles.width * channels,
            exists ? p_.tiles.height - tile.y : 0};
  }

  // Load. What the epilogue reads waits in shared memory, where each lane has places of its own.
  __device__ uint4& epilogue_input(int input, int n, int row) const {
    return shared_.epilogue_inputs[tile_][(((first_slice_ + n) * Epilogue::kInputs + input) * kTile + row) * kWarp + lane()];
  }

  __device__ void clear_epilogue_inputs() const {
#pragma unroll 1
    for (int i = 0; i < kNSlices * Epilogue::kInputs * kTile; ++i) epilogue_input(0, 0, i) = {};
  }

  __device__ void fetch_epilogue_inputs(const TileCoord& tile) const {
#pragma unroll
    for (int input = 0; input < Epilogue::kInputs; ++input) {
      const Bf16* tensor = p_.epilogue.inputs[input];
      if (tensor == nullptr) continue;
#pragma unroll
      for (int n = 0; n < kNSlices; ++n) {
        const Column column = column_of(tile, n);
#pragma unroll
        for (int row = 0; row < kTile; ++row) {
          if (row < column.rows) cp_async(&epilogue_input(input, n, row), tensor + column.at(row));
        }
      }
    }
  }

  __device__ void initialize(Accumulators& acc) const {
#pragma unroll
    for (int n = 0; n < kNSlices; ++n) {
      const Vec8 initial = p_.epilogue.initial(coefficients_of(n));
#pragma unroll
      for (int i = 0; i < kTile * kVec; ++i) element(acc, n, i / kVec, i % kVec) = initial[i % kVec];
    }
  }

  // Compute. The A fragment of halo rows r and r + 4 serves every vertical tap that reaches it.
  __device__ static void multiply(const uint4* halo, const uint4* weights, Accumulators& acc) {
    constexpr int kFragments = 3 + Halo::kKernel;
    const uint4* rows = halo + lane() / 16 * Halo::kPlane + lane() / 8 % 2 * 4 * Halo::kSide + lane() % 8;
#pragma unroll
    for (int step = 0; step < Halo::kChannels / kMmaK * Halo::kKernel; ++step) {
      const int k = step / Halo::kKernel;
      const int dx = step % Halo::kKernel;
      uint4 a[kFragments];
#pragma unroll
      for (int r = 0; r < kFragments; ++r) a[r] = ldmatrix(rows + 2 * k * Halo::kPlane + r * Halo::kSide + dx);
#pragma unroll
      for (int dy = 0; dy < Halo::kKernel; ++dy) {
        const uint4* tap = weights + (k * Halo::kTaps + dy * Halo::kKernel + dx) * kWeightTile + lane();
#pragma unroll
        for (int pair = 0; pair < 2 * kNSlices; ++pair) {
          const int n = pair / 2;
          const int j = pair % 2 * 2;
          const uint4 b = tap[n * C::kWeightsPerNSlice + pair % 2 * kWarp];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            mma(acc[n][j][i], a[i + dy], b.x, b.y);
            mma(acc[n][j + 1][i], a[i + dy], b.z, b.w);
          }
        }
      }
    }
  }

  // Finish, straight from the registers.
  __device__ void finish(const TileCoord& tile, Accumulators& acc, WarpSums (&totals)[kNSlices]) const {
    cp_async_wait_all();
#pragma unroll
    for (int n = 0; n < kNSlices; ++n) {
      const typename Epilogue::Op op(p_.epilogue, coefficients_of(n));
      const Column column = column_of(tile, n);
      LaneSums sums;
#pragma unroll
      for (int row = 0; row < kTile; ++row) {
        if (row >= column.rows) continue;
        uint4 inputs[Epilogue::kInputs];
#pragma unroll
        for (int input = 0; input < Epilogue::kInputs; ++input) inputs[input] = epilogue_input(input, n, row);
        const Vec8 raw = Vec8::map([&](int c) { return element(acc, n, row, c); });
        store_global(p_.epilogue.output + column.at(row), op(raw, inputs, sums));
      }
      totals[n].add(sums);
    }
  }

  __device__ void store_sums(const WarpSums (&sums)[kNSlices]) const {
    if (p_.partial_sums == nullptr) return;
    const int channels = p_.epilogue.channels;
    float* row = p_.partial_sums + (static_cast<int>(blockIdx.x) * C::kTiles + tile_) * 2 * channels;
#pragma unroll
    for (int n = 0; n < kNSlices; ++n) {
      sums[n].store(row, channels, first_channel_of(n), channels);
    }
  }

  const Params<typename C::Pass>& p_;
  typename C::Shared& shared_;
  int tile_;
  int first_slice_;
};

}  // namespace conmatch::cuda::mma_conv
