// A loader warp brings one halo tile after another into shared memory, and applies the prologue on the way.
// It works one k-iteration ahead of the warps that multiply, and its loads are in flight one more ahead.
#pragma once

#include "kernels/cuda/mma/config.cuh"

namespace conmatch::cuda::mma_conv {

// A lane's share of a halo tile, which is the same Vec8 of several pixels. It goes through registers, which
// hold up to `kAhead` loads at a time.
template <class Halo, class Source, int kAhead>
class LaneLoader {
 public:
  __device__ LaneLoader(const TileGrid& tiles, const Source& source) : tiles_(tiles), source_(source) {}

  // Issues the first loads of the k-slice that begins at channel `first`.
  __device__ void start(const TileCoord& tile, int first) {
    const bool exists = first + vec() * kVec < source_.channels;
    channel_ = exists ? first + vec() * kVec : 0;
    origin_ = tile.pixel * source_.channels + channel_;
    inside_ = 0;
#pragma unroll
    for (int load = 0; load < Halo::kLoads; ++load) {
      const bool is_inside = Halo::exists(load, pixel()) & tiles_.contains(tiles_.keep_if(exists, tile), offset(load));
      inside_ |= is_inside ? 1U << load : 0;
    }
#pragma unroll
    for (int load = 0; load < kInFlight; ++load) issue(load);
  }

  // Loads the rest, and stores all of it. Padding stays zero, since it comes after the activation.
  // `visit(value, at, is_inside)` sees each of the output tile's own pixels, and its place in the tensor.
  __device__ void finish(uint4* halo, const auto& visit) {
    const typename Source::Prologue prologue(source_, channel_);
#pragma unroll
    for (int first = 0; first < Halo::kLoads; first += kBatch) {
      const auto each_load = [&](const auto& body) {
#pragma unroll
        for (int load = first; load < first + kBatch; ++load) {
          if (load < Halo::kLoads) body(load, raw_[load % kInFlight]);
        }
      };
      if (source_.has_prologue()) {
        each_load([&](int load, Raw& raw) {
          const uint4 value = prologue(raw);
          if (is_inside(load)) raw[0] = value;
        });
      }
      each_load([&](int load, const Raw& raw) {
        if (Halo::exists(load, pixel())) halo[vec() * Halo::kPlane + Halo::place(offset(load))] = raw[0];
        if (load < Halo::kInnerLoads) visit(raw[0], at(load), is_inside(load));
      });
      each_load([&](int load, const Raw&) {
        if (load + kInFlight < Halo::kLoads) issue(load + kInFlight);
      });
    }
  }

  // Asks for a later output tile's k-slice to be brought into L2. A lane takes two pixels.
  __device__ void prefetch(const TileCoord& tile, int first) const {
#pragma unroll
    for (int i = lane(); i < kTilePixels; i += kWarp) {
      const Offset where{i / kTile, i % kTile};
      if (!tiles_.contains(tile, where)) continue;
      const int at = (tile.pixel + tiles_.distance(where)) * source_.channels + first;
#pragma unroll
      for (const Bf16* array : source_.arrays) {
        if (array != nullptr) cuda::prefetch(array + at);
      }
    }
  }

 private:
  using Raw = uint4[Source::kArrays];
  static constexpr int kBatch = 4;
  static constexpr int kInFlight = kAhead < Halo::kLoads ? kAhead : Halo::kLoads;

  __device__ static unsigned lane() { return threadIdx.x % kWarp; }
  __device__ static int vec() { return static_cast<int>(lane() % Halo::kVecs); }
  __device__ static int pixel() { return static_cast<int>(lane() / Halo::kVecs); }
  __device__ static Offset offset(int load) { return Halo::first_offset(load) + Halo::lane_offset(load, pixel()); }

  __device__ bool is_inside(int load) const { return (inside_ >> load & 1U) != 0; }
  __device__ int at(int load) const {
    const int own = origin_ + tiles_.distance(Halo::lane_offset(load, pixel())) * source_.channels;
    return own + tiles_.distance(Halo::first_offset(load)) * source_.channels;
  }

  __device__ void issue(int load) {
#pragma unroll
    for (int i = 0; i < Source::kArrays; ++i) {
      const bool is_needed = i == 0 || source_.has_prologue();
      raw_[load % kInFlight][i] = load_global_or_zeros(source_.arrays[i] + at(load), is_needed & is_inside(load));
    }
  }

  const TileGrid& tiles_;
  const Source& source_;
  int channel_ = 0;
  int origin_ = 0;       // the lane's Vec8 of the top left pixel
  unsigned inside_ = 0;  // a bit for each load
  Raw raw_[kInFlight] = {};
};

template <class C>
class LoaderWarp {
 public:
  __device__ LoaderWarp(const Params<typename C::Pass>& params, typename C::Shared& shared, int warp)
      : p_(params), shared_(shared), warp_(warp), source_(params.tiles, params.source) {}

  __device__ void run() {
    const int k_iterations = C::k_iterations(p_);
    const int stride = static_cast<int>(gridDim.x);
    int iteration = 0;
    source_.start(tile_of(static_cast<int>(blockIdx.x)), C::first_source_channel(0));
    for (int block_tile = static_cast<int>(blockIdx.x); block_tile < C::block_tiles(p_); block_tile += stride) {
      const TileCoord tile = tile_of(block_tile);
      const TileCoord next = tile_of(block_tile + stride);
      for (int k = 0; k < k_iterations; ++k, ++iteration) {
        if (iteration < k_iterations || k_iterations > 2) copy_weights(k, iteration);
        if constexpr (C::kHasWgrad) source_.prefetch(next, C::first_source_channel(k));
        store_source(shared_.halo[iteration % 2][warp_]);
        if constexpr (C::kHasWgrad) load_wgrad_input(tile, next, shared_.wgrad_input[iteration % 2][warp_]);
        const bool is_last = k + 1 == k_iterations;
        source_.start(tile_of(is_last ? block_tile + stride : block_tile), C::first_source_channel(is_last ? 0 : k + 1));
        cp_async_wait_all();
        named_barrier<C::kThreads>();  // This stage is full, and the other one is free.
      }
    }
    named_barrier<C::kThreads>();  // The other warps end each k-iteration with a barrier.
    if constexpr (C::kHasWgrad) store_bias();
  }

 private:
  using Source = typename C::Pass::Source;
  // The loads in flight take about half of the registers.
  static constexpr int kAhead = C::kRegisters < 160 ? 16 / Source::kArrays : 16;

  __device__ TileCoord tile_of(int block_tile) const { return p_.tiles[block_tile * C::kTiles + warp_]; }

  __device__ void copy_weights(int k, int iteration) const {
    constexpr int kThreads = C::kTiles * kWarp;
    const int thread = warp_ * kWarp + static_cast<int>(threadIdx.x % kWarp);
    const int k_slices = (p_.source.channels + kMaxKSlice - 1) / kMaxKSlice * (kMaxKSlice / C::Halo::kChannels);
    uint4* stage = shared_.weights[C::weight_stage(iteration, C::k_iterations(p_))];
#pragma unroll
    for (int n = 0; n < C::kNSlices; ++n) {
      const int n_slice = C::kNSlices * static_cast<int>(blockIdx.y) + n;
      const uint4* from = p_.weights + (n_slice * k_slices + k) * C::kWeightsPerNSlice + thread;
#pragma unroll
      for (int i = 0; i < C::kWeightsPerNSlice; i += kThreads) {
        const bool exists = i + kThreads <= C::kWeightsPerNSlice || i + thread < C::kWeightsPerNSlice;
        if (exists) cp_async(stage + n * C::kWeightsPerNSlice + i + thread, from + i);
      }
    }
  }

  // Every n-slice loads the same source. The first one also writes the copy, and the last one sums the bias.
  __device__ bool sums_bias() const { return C::kHasWgrad && blockIdx.y == gridDim.y - 1; }

  __device__ void store_source(uint4* halo) {
    const bool writes_copy = Source::kArrays > 1 && p_.source_copy != nullptr && blockIdx.y == 0;
    source_.finish(halo, [&](const uint4& value, int at, bool is_inside) {
      if (writes_copy && is_inside) store_global(p_.source_copy + at, value);
      if (sums_bias()) bias_ = bias_ + unpack(value);
    });
  }

  __device__ void load_wgrad_input(const TileCoord& tile, const TileCoord& next, uint4* to) const {
    LaneLoader<typename C::InputTile, ActivatedInput, kTile> input(p_.tiles, p_.wgrad_input);
    input.start(tile, C::first_result_channel());
    input.prefetch(next, C::first_result_channel());
    input.finish(to, [](const uint4&, int, bool) {});
  }

  __device__ void store_bias() {
    if (!sums_bias()) return;
    for (int span = C::Halo::kVecs; span < kWarp; span *= 2) {
      bias_ = bias_ + Vec8::map([&](int i) { return __shfl_xor_sync(~0U, bias_[i], span); });
    }
    const int lane = static_cast<int>(threadIdx.x % kWarp);
    const int channel = C::first_source_channel(0) + lane * kVec;
    if (lane >= C::Halo::kVecs || channel >= p_.source.channels) return;
    const int row = static_cast<int>(blockIdx.x) * C::kTiles + warp_;
    bias_.store(p_.partial_bias + row * p_.source.channels + channel);
  }

  const Params<typename C::Pass>& p_;
  typename C::Shared& shared_;
  int warp_;
  LaneLoader<typename C::Halo, Source, kAhead> source_;
  Vec8 bias_{};
};

}  // namespace conmatch::cuda::mma_conv
