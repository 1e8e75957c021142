#include "kernels/cuda/mma/weights.cuh"

#include "kernels/cuda/mma/tiling.cuh"
#include "kernels/cuda/patterns.cuh"

namespace conmatch::cuda::mma_conv {
namespace {

struct Packing {
  WeightView view;
  uint4* packed;
  int size;

  HOST_DEVICE int results() const { return view.backward ? view.in : view.out; }
  HOST_DEVICE int sources() const { return view.backward ? view.out : view.in; }

  explicit Packing(const WeightView& view = {}, uint4* packed = nullptr) : view(view), packed(packed) {
    const int groups = 2 * ceil_div(results(), 2 * kGroup);  // a block may take two
    size = groups * ceil_div(sources(), kChunk) * view.taps * kWeightTile;
  }

  __device__ float weight(int result, int source, int tap) const {
    if (result >= results() || source >= sources()) return 0;
    return view.backward ? view.master[(source * view.in + result) * view.taps + view.taps - 1 - tap]
                         : view.master[(result * view.in + source) * view.taps + tap];
  }

  // One lane's fragments for the tiles j and j + 1. Column n of tile j is channel 8 (n / 2) + 2j + n % 2.
  __device__ uint4 octet(int i) const {
    const int lane = i % kWarp, j = i / kWarp % 2 * 2, tile = i / kWeightTile,
              chunks = ceil_div(sources(), kChunk);
    const int tap = tile % view.taps, chunk = tile / view.taps % chunks, group = tile / view.taps / chunks;
    const int n = lane / 4, result = group * kGroup + n / 2 * 8 + 2 * j + n % 2,
              source = chunk * kChunk + lane % 4 * 2;
    return Octet::map([&](int e) { return weight(result + e / 4 * 2, source + e / 2 % 2 * 8 + e % 2, tap); })
        .packed();
  }
};

struct Packings {
  static constexpr int kMost = 96;  // a kernel's arguments end at 4 KB
  Packing each[kMost];
};

__global__ void pack_kernel(const Packings packings) {
  const Packing packing = packings.each[blockIdx.y];
  for (auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); i < packing.size;
       i += static_cast<int>(gridDim.x * blockDim.x)) {
    store_global(packing.packed + i, packing.octet(i));
  }
}

void pack(Stream& stream, std::span<const Packing> all) {
  for (size_t first = 0; first < all.size(); first += Packings::kMost) {
    const auto some = all.subspan(first, std::min<size_t>(Packings::kMost, all.size() - first));
    Packings packings;
    std::copy(some.begin(), some.end(), packings.each);
    int largest = 0;
    Cost cost;
    for (const Packing& p : some) {
      largest = std::max(largest, p.size);
      cost.bytes += 4.0 * p.view.out * p.view.in * p.view.taps + 1.0 * p.size * sizeof(uint4);
    }
    stream.launch(pack_kernel, dim3(blocks_for(stream, largest / 2), some.size()), kPatternThreads, 0,
                  packings, cost);
  }
}

}  // namespace

bool PackedWeights::is_held(const WeightView& view) const {
  const float* end = view.master + static_cast<ptrdiff_t>(view.out) * view.in * view.taps;
  return std::less_equal()(held_.data(), view.master) && std::less_equal()(end, held_.data() + held_.size());
}

std::shared_ptr<uint4[]> PackedWeights::get(const WeightView& view) {
  if (is_held(view) && kept_.contains(view)) return kept_[view];
  const size_t size = Packing(view).size;
  auto packed = is_held(view)
                    ? kept_[view] = std::static_pointer_cast<uint4[]>(stream_.allocate(size * sizeof(uint4)))
                    : stream_.scratch<uint4>(size);
  const Packing packing(view, packed.get());
  pack(stream_, {&packing, 1});
  return packed;
}

std::shared_ptr<void> PackedWeights::hold(std::span<const float> weights) {
  held_ = weights;
  std::vector<Packing> known;
  for (const auto& [view, packed] : kept_) {
    if (is_held(view)) known.emplace_back(view, packed.get());
  }
  pack(stream_, known);
  return {this, [](PackedWeights* self) { self->held_ = {}; }};
}

}  // namespace conmatch::cuda::mma_conv
