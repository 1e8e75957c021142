#include "kernels/cuda/mma/weights.cuh"

#include "kernels/cuda/cells.cuh"
#include "kernels/cuda/mma/config.cuh"

namespace conmatch::cuda::mma_conv {
namespace {

// One layer's weights as the B operand: `n` counts the channels of the result, and `k` those of the source.
struct Packing {
  WeightView view;
  uint4* packed = nullptr;

  HOST_DEVICE int n_size() const { return view.backward ? view.in : view.out; }
  HOST_DEVICE int k_size() const { return view.backward ? view.out : view.in; }
  HOST_DEVICE int k_steps() const { return ceil_div(k_size(), kMaxKSlice) * (kMaxKSlice / kMmaK); }
  // In Vec8. A block may take two n-slices.
  HOST_DEVICE int size() const {
    return 2 * ceil_div(n_size(), 2 * kNSlice) * k_steps() * view.taps * kWeightTile;
  }

  __device__ float weight(int n, int k, int tap) const {
    if (n >= n_size() || k >= k_size()) return 0;
    return view.backward ? view.master[(k * view.in + n) * view.taps + view.taps - 1 - tap]
                         : view.master[(n * view.in + k) * view.taps + tap];
  }

  // Vec8 i holds one lane's B fragments for two neighbouring mma tiles.
  __device__ uint4 vec(int i) const {
    const int lane = i % kWarp;
    const int j = i / kWarp % 2 * 2;
    const int tile = i / kWeightTile;
    const int tap = tile % view.taps;
    const int first_k = tile / view.taps % k_steps() * kMmaK + lane % 4 * 2;
    const int first_n = tile / view.taps / k_steps() * kNSlice;
    return pack(Vec8::map([&](int e) {
      return weight(first_n + channel_of_column(j + e / 4, lane / 4), first_k + e / 2 % 2 * 8 + e % 2, tap);
    }));
  }
};

struct Packings {
  static constexpr int kMax = 96;  // A kernel's arguments end at 4 KB.
  Packing each[kMax];
};

__global__ void pack_kernel(const Packings packings) {
  const Packing packing = packings.each[blockIdx.y];
  for (auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); i < packing.size();
       i += static_cast<int>(gridDim.x * blockDim.x)) {
    store_global(packing.packed + i, packing.vec(i));
  }
}

void pack_all(Stream& stream, std::span<const Packing> all) {
  for (size_t first = 0; first < all.size(); first += Packings::kMax) {
    const auto some = all.subspan(first, std::min<size_t>(Packings::kMax, all.size() - first));
    Packings packings{};
    std::copy(some.begin(), some.end(), packings.each);
    int largest = 0;
    Cost cost;
    for (const Packing& p : some) {
      largest = std::max(largest, p.size());
      cost.bytes += 4.0 * p.view.out * p.view.in * p.view.taps + 1.0 * p.size() * sizeof(uint4);
    }
    const int blocks = std::min(ceil_div(largest / 2, kPatternThreads), 2 * stream.sm_count());
    stream.launch(pack_kernel, dim3(blocks, some.size()), kPatternThreads, 0, packings, cost);
  }
}

}  // namespace

bool PackedWeights::is_held(const WeightView& view) const {
  const float* end = view.master + static_cast<ptrdiff_t>(view.out) * view.in * view.taps;
  return std::less_equal()(held_.data(), view.master) && std::less_equal()(end, held_.data() + held_.size());
}

std::shared_ptr<uint4[]> PackedWeights::get(const WeightView& view) {
  if (is_held(view) && kept_.contains(view)) return kept_[view];
  const size_t size = Packing{view}.size();
  auto packed = is_held(view)
                    ? kept_[view] = std::static_pointer_cast<uint4[]>(stream_.allocate(size * sizeof(uint4)))
                    : stream_.scratch<uint4>(size);
  const Packing packing{view, packed.get()};
  pack_all(stream_, {&packing, 1});
  return packed;
}

std::shared_ptr<void> PackedWeights::hold(std::span<const float> weights) {
  held_ = weights;
  std::vector<Packing> known;
  for (const auto& [view, packed] : kept_) {
    if (is_held(view)) known.push_back({view, packed.get()});
  }
  pack_all(stream_, known);
  return {this, [](PackedWeights* self) { self->held_ = {}; }};
}

std::shared_ptr<void> PackedWeights::hold_instead(std::span<const float> weights) {
  return {this, [held = std::exchange(held_, weights), kept = std::exchange(kept_, {})](PackedWeights* self) {
            self->held_ = held;
            self->kept_ = kept;
          }};
}

}  // namespace conmatch::cuda::mma_conv
