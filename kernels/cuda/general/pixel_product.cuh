// The forward pass and the data gradient. Rows are the result's pixels, columns its channels in one bundle,
// and terms (tap, source channel).
//
// At stride s, the data gradient's pixels fall into s x s phases by the taps that reach them. Each phase is a
// product of its own, blockIdx.z, so the gaps of the stride are never multiplied.
#pragma once

#include "kernels/cuda/general/kernel.cuh"

namespace conmatch::cuda::general {

struct PixelJob {
  Extent source, result;
  int sources, results;  // channels in a bundle
  int kernel, stride;
  bool backward;
  const Bf16 *values, *weights;  // the weights are [result channel][tap][sources]
  // The result is `raw` as it is, or else `sum` with the bias and the addend, which are optional.
  float* raw = nullptr;
  const float* bias = nullptr;
  const Bf16* addend = nullptr;
  Bf16* sum = nullptr;

  HOST_DEVICE int phases() const { return backward ? stride : 1; }
};

// One direction of a phase. Its pixel p is the result's p * phases + phase. With tap first_tap + i * phases
// it reads the source at origin(p) + i * direction.
struct Axis {
  int phase, pixels, first_tap, taps, step, shift, direction;

  __device__ Axis(const PixelJob& job, int size, int phase)
      : phase(phase),
        pixels((size - phase + job.phases() - 1) / job.phases()),
        first_tap((phase + job.kernel / 2) % job.phases()),
        taps((job.kernel - first_tap + job.phases() - 1) / job.phases()),
        step(job.backward ? 1 : job.stride),
        shift(job.backward ? (phase + job.kernel / 2) / job.stride : -(job.kernel / 2)),
        direction(job.backward ? -1 : 1) {}

  __device__ int origin(int pixel) const { return pixel * step + shift; }
};

template <int kColumns>
struct PixelProduct : PixelJob {
  static constexpr int kCols = kColumns;

  class Thread : Worker {
   public:
    int turns = 0;

    __device__ explicit Thread(const PixelJob& job)
        : p_(job),
          down_(job, job.result.height, static_cast<int>(blockIdx.z) / job.phases()),
          across_(job, job.result.width, static_cast<int>(blockIdx.z) % job.phases()) {
      const int tiles = (job.results + kCols - 1) / kCols;
      bundle_ = static_cast<int>(blockIdx.y) / tiles,
      first_col_ = static_cast<int>(blockIdx.y) % tiles * kCols;
      if (!exists(0)) return;
      turns = (down_.taps * across_.taps * job.sources + kTerms - 1) / kTerms;
#pragma unroll
      for (int j = 0; j < kRows / kLinesAtOnce; ++j) {
        const auto [image, y, x] = pixel_of(line + j * kLinesAtOnce);
        origins_[j] = {image, down_.origin(y), across_.origin(x)};
      }
    }

    __device__ void fetch(int turn, Stage& stage) const {
      const int term = turn * kTerms + octet * kOctet, tap = term / p_.sources, channel = term % p_.sources;
      const int row = tap / across_.taps, col = tap % across_.taps;
      const bool is_term = row < down_.taps;
#pragma unroll
      for (int j = 0; j < kRows / kLinesAtOnce; ++j) {
        const auto& [image, y, x] = origins_[j];
        const int at = p_.source.offset(image, y + row * down_.direction, x + col * across_.direction);
        stage.left.fetch(line + j * kLinesAtOnce, octet, p_.values, at + bundle_ * p_.sources + channel,
                         is_term && at >= 0);
      }
      const int weight_tap =
          (down_.first_tap + row * p_.phases()) * p_.kernel + across_.first_tap + col * p_.phases();
#pragma unroll
      for (int j = 0; j < kCols / kLinesAtOnce; ++j) {
        // Columns are shuffled, so that over four mma tiles a lane gets one whole octet.
        const int n = line + j * kLinesAtOnce,
                  result = first_col_ + n / 32 * 32 + n % 8 / 2 * 8 + n % 32 / 8 * 2 + n % 2;
        const int at =
            ((bundle_ * p_.results + result) * p_.kernel * p_.kernel + weight_tap) * p_.sources + channel;
        stage.right.fetch(n, octet, p_.weights, at, is_term && result < p_.results);
      }
    }

    __device__ uint4 left(Stage& stage, int i, int k) const {
      return ldmatrix(stage.left.at(32 * warp + 16 * i + lane % 16, 2 * k + lane / 16));
    }
    __device__ uint4 right(Stage& stage, int j, int k) const {
      return ldmatrix(stage.right.at(8 * j + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
    }

    __device__ void finish(const Accumulators<kCols>& acc) const {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const int row = 32 * warp + 8 * r + lane / 4;
        if (!exists(row)) continue;
        const auto [image, y, x] = pixel_of(row);
        const int at =
            p_.result.offset(image, y * p_.phases() + down_.phase, x * p_.phases() + across_.phase);
#pragma unroll
        for (int g = 0; g < kCols / 32; ++g) {
          const int col = first_col_ + 32 * g + lane % 4 * kOctet, channel = bundle_ * p_.results + col;
          if (col >= p_.results) continue;
          store(at + channel, channel,
                Octet::map([&](int c) { return acc[r / 2][4 * g + c / 2][r % 2 * 2 + c % 2]; }));
        }
      }
    }

   private:
    __device__ static int index_of(int row) { return static_cast<int>(blockIdx.x) * kRows + row; }
    __device__ bool exists(int row) const {
      return index_of(row) < p_.result.batch * down_.pixels * across_.pixels;
    }
    __device__ mma_conv::Corner pixel_of(int row) const {
      const int index = index_of(row), above = index / across_.pixels;
      return {above / down_.pixels, above % down_.pixels, index % across_.pixels};
    }

    __device__ void store(int at, int channel, const Octet& raw) const {
      if (p_.raw != nullptr) {
        store_global(p_.raw + at, same_bits<uint4>(float4{raw[0], raw[1], raw[2], raw[3]}));
        store_global(p_.raw + at + 4, same_bits<uint4>(float4{raw[4], raw[5], raw[6], raw[7]}));
        return;
      }
      const Octet bias = p_.bias != nullptr ? Octet::from(p_.bias + channel) : Octet{};
      const Octet addend = Octet::from(p_.addend != nullptr ? load_global(p_.addend + at) : uint4{});
      store_global(p_.sum + at, Octet::map([&](int c) { return raw[c] + bias[c] + addend[c]; }).packed());
    }

    const PixelJob& p_;
    Axis down_, across_;
    int bundle_, first_col_;
    mma_conv::Corner origins_[kRows / kLinesAtOnce] = {};
  };
};

}  // namespace conmatch::cuda::general
