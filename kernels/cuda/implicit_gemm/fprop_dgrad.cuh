// The forward pass and the data gradient. M counts the result's pixels, N its channels in one merged group,
// and K (tap, source channel). Blocks are persistent along M.
//
// At stride s, the data gradient's pixels fall into s x s phases by the taps that reach them. Each phase is a
// GEMM of its own, so the gaps of the stride are never multiplied.
#pragma once

#include <climits>

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/implicit_gemm/kernel.cuh"

namespace conmatch::cuda::implicit_gemm {

template <class Epilogue>
struct FpropDgradParams {
  static constexpr bool kIsDgrad = std::is_same_v<Epilogue, DgradEpilogue>;

  const Bf16* source;
  int batch, source_height, source_width, source_channels;
  Epilogue epilogue;
  int result_height, result_width;
  int kernel, stride;
  FastDivmod group_sources;  // the channels of one merged group
  int group_results;
  const Bf16* weights;            // [result channel][tap][group_sources]
  float* partial_sums = nullptr;  // optional, [blockIdx.x][warp down][2][result channels]

  // The pixels of the largest phase.
  FastDivmod phase_height{ceil_div(result_height, phases())};
  FastDivmod phase_width{ceil_div(result_width, phases())};
  int m_size = batch * phase_height.divisor() * phase_width.divisor();

  HOST_DEVICE int phases() const { return kIsDgrad ? stride : 1; }
};

template <class Epilogue, int kTileN>
class FpropDgradGemm : ThreadCoord<TileShape<kTileN>> {
 public:
  using Shape = TileShape<kTileN>;
  using Params = FpropDgradParams<Epilogue>;

  struct Stage {
    SwizzledTile<Shape::kM> a;
    SwizzledTile<Shape::kN> b;
  };
  // One row of the block tile. Its first tap reads pixel (y, x) of the source.
  struct alignas(16) Row {
    int source, y, x;
    int result;  // -1 if there is no such pixel
  };
  struct Shared {
    Stage stages[2];
    Row rows[Shape::kM];
  };

  __device__ FpropDgradGemm(const Params& params, Shared& shared) : p_(params), shared_(shared) {
    const int tiles_across = (p_.group_results + Shape::kN - 1) / Shape::kN;
    group_ = static_cast<int>(blockIdx.y) / tiles_across;
    first_col_ = static_cast<int>(blockIdx.y) % tiles_across * Shape::kN;
  }

  __device__ void run() {
    WarpSums sums[kNSlices];
    for (int first_row = static_cast<int>(blockIdx.x) * Shape::kM; first_row < p_.m_size;
         first_row += static_cast<int>(gridDim.x) * Shape::kM) {
      for (int phase_y = 0; phase_y < p_.phases(); ++phase_y) {
        for (int phase_x = 0; phase_x < p_.phases(); ++phase_x) {
          down_ = Axis(p_, phase_y);
          across_ = Axis(p_, phase_x);
          locate_rows(first_row);
          typename Shape::Accumulators acc;
          initialize(acc);
          const int k_size = down_.taps * across_.taps * p_.group_sources.divisor();
          main_loop(*this, shared_.stages, (k_size + kTileK - 1) / kTileK, acc);
          finish(acc, sums);
        }
      }
    }
    store_sums(sums);
  }

  __device__ void fetch(int iteration, Stage& stage) const {
    const int sources = p_.group_sources.divisor();
    const auto [tap, channel] = p_.group_sources(iteration * kTileK + vec * kVec);
    const int tap_y = tap / across_.taps;
    const int tap_x = tap % across_.taps;
    const bool exists = tap_y < down_.taps;

    const int dy = Params::kIsDgrad ? -tap_y : tap_y;
    const int dx = Params::kIsDgrad ? -tap_x : tap_x;
    const int height = exists ? p_.source_height : 0;
    const int shift = (dy * p_.source_width + dx) * p_.source_channels + group_ * sources + channel;
#pragma unroll
    for (int i = line; i < line + Shape::kM; i += kLinesAtOnce) {
      const Row row = shared_.rows[i];
      const bool inside = in_range(row.y + dy, height) & in_range(row.x + dx, p_.source_width);
      stage.a.fetch(i, vec, p_.source, row.source + shift, inside);
    }

    const int weight_tap = down_.tap(tap_y, p_) * p_.kernel + across_.tap(tap_x, p_);
#pragma unroll
    for (int i = line; i < line + Shape::kN; i += kLinesAtOnce) {
      const int col = first_col_ + i / kNSlice * kNSlice + channel_of_column(i % kNSlice / 8, i % 8);
      const int at = ((group_ * p_.group_results + col) * p_.kernel * p_.kernel + weight_tap) * sources;
      stage.b.fetch(i, vec, p_.weights, at + channel, exists & (col < p_.group_results));
    }
  }

  __device__ uint4 a_fragment(Stage& stage, int i, int k) const {
    return ldmatrix(stage.a.at(warp_row + 16 * i + lane % 16, 2 * k + lane / 16));
  }
  __device__ uint4 b_fragments(Stage& stage, int j, int k) const {
    return ldmatrix(stage.b.at(warp_col + 8 * j + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
  }
  __device__ void after_multiply(Stage&) const {}

 private:
  using Coord = ThreadCoord<Shape>;
  using Coord::lane, Coord::line, Coord::thread, Coord::vec, Coord::warp_col, Coord::warp_row;
  static constexpr int kNSlices = Shape::kWarpN / kNSlice;
  static constexpr int kLaneRows = kWarpM / 8;

  // One direction of a phase. Its pixel i is the result's i * phases + phase.
  struct Axis {
    int phase = 0;
    int first_tap = 0;
    int taps = 0;
    int shift = 0;

    Axis() = default;
    __device__ Axis(const Params& p, int phase)
        : phase(phase),
          first_tap((phase + p.kernel / 2) % p.phases()),
          taps((p.kernel - first_tap + p.phases() - 1) / p.phases()),
          shift(Params::kIsDgrad ? (phase + p.kernel / 2) / p.stride : -(p.kernel / 2)) {}

    __device__ int tap(int i, const Params& p) const { return first_tap + i * p.phases(); }
    __device__ int result(int i, const Params& p) const { return i * p.phases() + phase; }
    __device__ int source(int i, const Params& p) const { return (Params::kIsDgrad ? i : i * p.stride) + shift; }
  };

  // Fills the table of rows, and asks for what the epilogue will read to be brought into L2.
  __device__ void locate_rows(int first_row) const {
    __syncthreads();  // The last tile has no more use for shared memory.
#pragma unroll
    for (int i = thread; i < thread + Shape::kM; i += kThreads) {
      const auto [above, col] = p_.phase_width(first_row + i);
      const auto [image, row] = p_.phase_height(above);
      const int y = down_.result(row, p_);
      const int x = across_.result(col, p_);
      Row located{0, INT_MIN / 2, 0, -1};
      if (image < p_.batch && y < p_.result_height && x < p_.result_width) {
        located.y = down_.source(row, p_);
        located.x = across_.source(col, p_);
        located.source = ((image * p_.source_height + located.y) * p_.source_width + located.x) * p_.source_channels;
        located.result = ((image * p_.result_height + y) * p_.result_width + x) * p_.epilogue.channels;
        prefetch_epilogue_inputs(located.result);
      }
      shared_.rows[i] = located;
    }
    __syncthreads();
  }

  __device__ void prefetch_epilogue_inputs(int pixel) const {
    constexpr int kLineChannels = 128 / sizeof(Bf16);
#pragma unroll
    for (const Bf16* tensor : p_.epilogue.inputs) {
#pragma unroll
      for (int col = first_col_; col < first_col_ + Shape::kN; col += kLineChannels) {
        if (tensor != nullptr && col < p_.group_results) prefetch(tensor + pixel + channel_of(col));
      }
    }
  }

  __device__ int channel_of(int col) const { return group_ * p_.group_results + col; }
  __device__ int lane_col(int n) const { return first_col_ + warp_col + n * kNSlice + lane % 4 * kVec; }
  __device__ static float& element(typename Shape::Accumulators& acc, int n, int row, int c) {
    return acc[row / 2][4 * n + c / 2][row % 2 * 2 + c % 2];
  }

  __device__ void initialize(typename Shape::Accumulators& acc) const {
#pragma unroll
    for (int n = 0; n < kNSlices; ++n) {
      const Vec8 initial = p_.epilogue.initial(lane_col(n) < p_.group_results ? channel_of(lane_col(n)) : 0);
#pragma unroll
      for (int i = 0; i < kLaneRows * kVec; ++i) element(acc, n, i / kVec, i % kVec) = initial[i % kVec];
    }
  }

  __device__ void finish(typename Shape::Accumulators& acc, WarpSums (&totals)[kNSlices]) const {
    constexpr int kBatch = kLaneRows / Epilogue::kInputs;  // So many rows are loaded before the first is used.
#pragma unroll
    for (int n = 0; n < kNSlices; ++n) {
      const bool exists = lane_col(n) < p_.group_results;
      const int channel = exists ? channel_of(lane_col(n)) : 0;
      const typename Epilogue::Op op(p_.epilogue, channel);
      LaneSums sums;
#pragma unroll
      for (int first = 0; first < kLaneRows; first += kBatch) {
        int pixels[kBatch];
        uint4 inputs[kBatch][Epilogue::kInputs];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          pixels[i] = exists ? shared_.rows[warp_row + 8 * (first + i) + lane / 4].result : -1;
#pragma unroll
          for (int input = 0; input < Epilogue::kInputs; ++input) {
            const Bf16* tensor = p_.epilogue.inputs[input];
            inputs[i][input] = load_global_or_zeros(tensor + pixels[i] + channel, (tensor != nullptr) & (pixels[i] >= 0));
          }
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (pixels[i] < 0) continue;
          const Vec8 raw = Vec8::map([&](int c) { return element(acc, n, first + i, c); });
          store_global(p_.epilogue.output + pixels[i] + channel, op(raw, inputs[i], sums));
        }
      }
      if (p_.partial_sums != nullptr) totals[n].add(sums);
    }
  }

  __device__ void store_sums(const WarpSums (&sums)[kNSlices]) const {
    if (p_.partial_sums == nullptr) return;
    const int channels = p_.epilogue.channels;
    const int row = static_cast<int>(blockIdx.x) * Shape::kWarpsDown + warp_row / kWarpM;
#pragma unroll
    for (int n = 0; n < kNSlices; ++n) {
      sums[n].store(p_.partial_sums + int64_t{row} * 2 * channels, channels,
                    channel_of(first_col_ + warp_col + n * kNSlice), channel_of(p_.group_results));
    }
  }

  const Params& p_;
  Shared& shared_;
  int group_, first_col_;
  Axis down_, across_;
};

}  // namespace conmatch::cuda::implicit_gemm
