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
      const bool is_inside = Halo::exists(load, pixel()) & tiles_.contains(tile, offset(load));
      inside_ |= is_inside ? 1U << load : 0;
    }
    if (!exists) inside_ = 0;
#pragma unroll
    for (int load = 0; load < kInFlight; ++load) issue(load);
  }

  // Loads the rest, and stores all of it. Padding stays zero, since it comes after the activation.
  // Unless `copy` is null, the output tile's own pixels are also written to that tensor.
  __device__ void finish(uint4* halo, Bf16* copy) {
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
        if (load < Halo::kInnerLoads && copy != nullptr && is_inside(load)) store_global(copy + at(load), raw[0]);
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
    int iteration = 0;
    source_.start(p_.tiles.own(warp_), C::first_source_channel(0));
    for (int first = 0; first < p_.tiles.own_count(); first += C::kTiles) {
      const int tile = first + warp_;
      for (int k = 0; k < k_iterations; ++k, ++iteration) {
        if (iteration < k_iterations || k_iterations > 2) copy_weights(k, iteration);
        if constexpr (C::kHasWgrad) source_.prefetch(p_.tiles.own(tile + C::kTiles), C::first_source_channel(k));
        source_.finish(shared_.halo[iteration % 2][warp_], source_copy());
        if constexpr (C::kHasWgrad) load_wgrad_input(tile, shared_.wgrad_input[iteration % 2][warp_]);
        const bool is_last = k + 1 == k_iterations;
        source_.start(p_.tiles.own(is_last ? tile + C::kTiles : tile), C::first_source_channel(is_last ? 0 : k + 1));
        cp_async_wait_all();
        named_barrier<C::kThreads>();  // This stage is full, and the other one is free.
      }
    }
    named_barrier<C::kThreads>();  // The other warps end each k-iteration with a barrier.
  }

 private:
  using Source = typename C::Pass::Source;
  // The loads in flight take about half of the registers.
  static constexpr int kAhead = C::kRegisters < 160 ? 16 / Source::kArrays : 16;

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

  // Every n-slice loads the same source, and the first one writes the copy.
  __device__ Bf16* source_copy() const { return Source::kArrays > 1 && blockIdx.y == 0 ? p_.source_copy : nullptr; }

  __device__ void load_wgrad_input(int tile, uint4* to) const {
    LaneLoader<typename C::InputTile, ActivatedInput, kTile> input(p_.tiles, p_.wgrad_input);
    input.start(p_.tiles.own(tile), C::first_result_channel());
    input.prefetch(p_.tiles.own(tile + C::kTiles), C::first_result_channel());
    input.finish(to, nullptr);
  }

  const Params<typename C::Pass>& p_;
  typename C::Shared& shared_;
  int warp_;
  LaneLoader<typename C::Halo, Source, kAhead> source_;
};

}  // namespace conmatch::cuda::mma_conv
