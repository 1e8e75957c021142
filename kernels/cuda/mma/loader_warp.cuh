// A loader warp brings one halo tile after another into shared memory, and its share of the weights. While
// the other warps multiply one k-slice, it stores the next, and then starts to load the one after that.
#pragma once

#include "kernels/cuda/mma/config.cuh"
#include "kernels/cuda/mma/lane_loader.cuh"

namespace conmatch::cuda::mma_conv {

template <class C>
class LoaderWarp {
 public:
  __device__ LoaderWarp(const typename C::Params& params, typename C::Shared& shared, int warp)
      : p_(params), shared_(shared), warp_(warp) {}

  __device__ void run() {
    if (p_.source.has_prologue()) {
      load_tiles<true>();
    } else {
      load_tiles<false>();
    }
    pipeline_.producer_tail();
  }

 private:
  using Source = typename C::Source;
  // These are the most loads that can be in flight without a spill.
  static constexpr int kAhead = C::kRegisters > 128 ? 16 : Source::kArrays == 1 ? 12 : 6;

  __device__ static int lane() { return static_cast<int>(threadIdx.x % kWarp); }

  template <bool kHasPrologue>
  __device__ void load_tiles() {
    const int k_iterations = C::k_iterations(p_);
    const bool has_copy = kHasPrologue && Source::kArrays > 1 && p_.source_copy != nullptr;
    LaneLoader<typename C::Halo, Source, kHasPrologue, kAhead> source(p_.tiles, p_.source);
    source.start(p_.tiles.own(warp_), C::first_source_channel(0));
    prefetch(warp_);
    prefetch(warp_ + C::kTiles);
    for (int first = 0; first < p_.tiles.own_count(); first += C::kTiles) {
      const int tile = first + warp_;
      for (int k = 0; k < k_iterations; ++k) {
        pipeline_.producer_acquire();
        uint4* halo = shared_.halo[pipeline_.stage()][warp_];
        if (first == 0 || k_iterations > kStages) copy_weights(k);
        source.finish(halo);
        if constexpr (C::kHasWgrad) {
          if (p_.wgrad_input.has_prologue()) {
            load_wgrad_input<true>(tile);
          } else {
            load_wgrad_input<false>(tile);
          }
        }
        cp_async_wait_all();
        pipeline_.producer_commit();

        // Every blockIdx.y loads the same source, so they take turns to write the copy.
        if (has_copy && k % gridDim.y == blockIdx.y) source.copy_out(halo, p_.source_copy);
        const bool is_last = k + 1 == k_iterations;
        source.start(p_.tiles.own(is_last ? tile + C::kTiles : tile),
                     C::first_source_channel(is_last ? 0 : k + 1));
      }
      prefetch(tile + 2 * C::kTiles);
    }
  }

  template <bool kHasPrologue>
  __device__ void load_wgrad_input(int tile) const {
    LaneLoader<typename C::InputTile, ActivatedInput, kHasPrologue, kTile> input(p_.tiles, p_.wgrad_input);
    input.start(p_.tiles.own(tile), C::first_result_channel());
    input.finish(shared_.wgrad_input[pipeline_.stage()][warp_]);
  }

  __device__ void copy_weights(int k) const {
    constexpr int kThreads = C::kTiles * kWarp;
    const int thread = warp_ * kWarp + lane();
    const int k_slices =
        (p_.source.channels + kMaxKSlice - 1) / kMaxKSlice * (kMaxKSlice / C::Halo::kChannels);
    uint4* stage = shared_.weights[C::weight_stage(p_, pipeline_)];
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

  // A layer of one k-slice is bound by memory, which must not rest while the prologue runs. So its tiles are
  // brought into L2 ahead of their loads. A weight gradient that follows its dgrad can wait for them.
  __device__ void prefetch(int tile) const {
    if (!C::kHasConv && !p_.source.has_prologue()) return;
    if (C::k_iterations(p_) == 1) prefetch(p_.tiles.own(tile), p_.source, C::first_source_channel(0));
    if constexpr (C::kHasWgrad) prefetch(p_.tiles.own(tile), p_.wgrad_input, C::first_result_channel());
  }

  // Asks for one line of each pixel of an output tile, from channel `first` on.
  __device__ void prefetch(const TileCoord& tile, const auto& source, int first) const {
#pragma unroll
    for (int row = 0; row < kTile; row += kWarp / kTile) {
      const Offset where{row + lane() / kTile, lane() % kTile};
      const int at = (p_.tiles.pixel_of(tile) + p_.tiles.distance(where)) * source.channels + first;
#pragma unroll
      for (const Bf16* array : source.arrays) {
        if (array != nullptr && p_.tiles.contains(tile, where)) cuda::prefetch(array + at);
      }
    }
  }

  const typename C::Params& p_;
  typename C::Shared& shared_;
  int warp_;
  typename C::Pipeline pipeline_;
};

}  // namespace conmatch::cuda::mma_conv
