#include "kernels/cuda/mma/conv.cuh"

#include "kernels/cuda/mma/kernel.cuh"
#include "kernels/cuda/patterns.cuh"

namespace conmatch::cuda {

using namespace mma_conv;

namespace {

constexpr int kMostChannels = 8192;

// An image's three channels do not make an octet, so the first layer reads a widened copy.
struct Widen {
  const Bf16* x;
  int channels;
  uint4* wide;

  Cost cost() const { return {1.0 * channels * sizeof(Bf16) + sizeof(uint4)}; }
  __device__ void operator()(int64_t pixel) const {
    store_global(wide + pixel, Octet::map([&](int c) {
                                 return c < channels ? float{x[pixel * channels + c]} : 0.0F;
                               }).packed());
  }
};

struct Input {
  Extent extent;
  const Bf16* x;
  std::shared_ptr<uint4[]> widened;

  Input(Stream& stream, const ConvShape& s, const void* values)
      : extent{s.batch, s.height, s.width, std::max(s.in, kOctet)}, x(static_cast<const Bf16*>(values)) {
    if (s.in >= kOctet) return;
    widened = stream.scratch<uint4>(s.in_pixels());
    for_each(stream, s.in_pixels(), Widen{x, s.in, widened.get()});
    x = reinterpret_cast<const Bf16*>(widened.get());
  }
};

// Adds up the blocks' weight gradients, into PyTorch's layout.
struct FinishWeights {
  const float* partial;
  int taps, padded_in, in, out;
  float *d_weight, *d_bias;

  Cost cost() const { return {sizeof(float)}; }
  HOST_DEVICE int cols() const { return (taps * padded_in + 1) * out; }
  __device__ Terms<1> operator()(int64_t block, int col) const { return {partial[block * cols() + col]}; }
  __device__ void store(int col, const Terms<1>& total) const {
    const int o = col % out, i = col / out % padded_in, tap = col / out / padded_in;
    if (tap == taps) d_bias[o] = total[0];
    if (tap < taps && i < in) d_weight[(o * in + i) * taps + tap] = total[0];
  }
};

bool fits_shape(const ConvShape& s, bool may_widen) {
  const int64_t elements = std::max(s.in_pixels() * std::max(s.in, kOctet), s.out_pixels() * s.out);
  return s.type == DType::kBf16 && s.groups == 1 && s.kernel <= 3 && s.stride <= 2 && s.out % kOctet == 0 &&
         (s.in % kOctet == 0 || (s.in < kOctet && may_widen)) && std::max(s.in, s.out) <= kMostChannels &&
         elements <= INT32_MAX - kMostChannels;
}

Extent output_of(const ConvShape& s) { return {s.batch, s.out_height(), s.out_width(), s.out}; }

}  // namespace

bool MmaConv::supports(const ConvForward& conv, MmaTile tile) {
  const ConvShape& s = conv.shape;
  // At stride 2, the large windows leave no room for two groups' weights.
  const bool wide = s.out > kGroup && (s.stride == 1 || s.kernel == 1);
  return fits_shape(s, conv.pre.affine == nullptr) &&
         (tile == MmaTile::kNarrow || (tile == MmaTile::kWide && wide));
}

bool MmaConv::supports(const ConvBackward& conv, MmaTile tile) {
  const ConvShape& s = conv.shape;
  if (!fits_shape(s, conv.pre.affine == nullptr && conv.dx == nullptr)) return false;
  if (tile == MmaTile::kFused) return conv.dx != nullptr && conv.d_weight != nullptr && s.out <= 4 * kChunk;
  if (tile == MmaTile::kWide) return conv.dx != nullptr && s.in > kGroup;
  return conv.dx != nullptr || conv.d_weight != nullptr;
}

template <class T, class Pass>
void MmaConv::launch(const Pass& pass, const WeightView& view, float* sums, const ConvBackward* gradients) {
  if (!tickets_) {
    constexpr size_t kBytes = sizeof(unsigned) * kMostChannels / kGroup;
    tickets_ = stream_.allocate(kBytes);
    stream_.zero(tickets_.get(), kBytes);
  }
  dim3 grid(1, ceil_div(pass.result.channels, kGroup * std::max(T::kGroups, 1)));
  if (T::kGradientChunks > 0) grid.z = ceil_div(pass.source.channels, kChunk * T::kGradientChunks);
  const int resident =
      stream_.resident_blocks(conv_kernel<T>, T::kThreads, sizeof(typename T::Shared), T::kLeastBlocks);
  grid.x = std::clamp(resident / static_cast<int>(grid.y * grid.z), 1, pass.result.sets());

  const auto weights = T::kGroups > 0 ? weights_.get(view) : nullptr;
  const auto partial_sums =
      sums != nullptr ? stream_.scratch<float4>(size_t{grid.x} * grid.y * T::kSumsSize) : nullptr;
  FinishWeights finish{nullptr, view.taps, pass.result.channels, view.in, view.out, nullptr, nullptr};
  const auto partial_weights =
      gradients != nullptr ? stream_.scratch<float>(size_t{grid.x} * finish.cols()) : nullptr;
  const Extent& pixels = std::is_same_v<Pass, ForwardPass> ? pass.result : pass.source;
  const int products = (T::kGroups > 0 ? 1 : 0) + (T::kGradientChunks > 0 ? 1 : 0);
  const double weight_count = 1.0 * view.out * view.in * view.taps;
  const Cost cost{pass.bytes(T::kGroups > 0, T::kGradientChunks > 0, T::W::kKernel) +
                      (weights ? 2 * weight_count : 0) + (partial_weights ? 4.0 * grid.x * finish.cols() : 0),
                  2.0 * products * pixels.batch * pixels.height * pixels.width * weight_count};
  stream_.launch(conv_kernel<T>, grid, T::kThreads, sizeof(typename T::Shared),
                 {{pass, weights.get(), sums, partial_sums.get(), static_cast<unsigned*>(tickets_.get()),
                   partial_weights.get()}},
                 cost);

  if (gradients == nullptr) return;
  finish.partial = partial_weights.get(), finish.d_weight = gradients->d_weight,
  finish.d_bias = gradients->d_bias;
  launch_columns(stream_, grid.x, finish.cols(), 1, finish);
}

void MmaConv::run(const ConvForward& conv, MmaTile tile) {
  const ConvShape& s = conv.shape;
  const Input input(stream_, s, conv.x);
  const ForwardPass pass{input.extent,
                         output_of(s),
                         s.stride,
                         input.x,
                         conv.pre,
                         conv.bias,
                         static_cast<const Bf16*>(conv.residual),
                         static_cast<Bf16*>(conv.y)};
  const WeightView weights{conv.weight, s.out, s.in, s.taps(), false};
  const auto run_with = [&]<class W>(W) {
    if (tile == MmaTile::kWide) return launch<Tiling<ForwardPass, W, 2>>(pass, weights, conv.sums);
    launch<Tiling<ForwardPass, W, 1>>(pass, weights, conv.sums);
  };
  if (s.kernel == 1) return run_with(Window<1, 1>());
  if (s.stride == 1) return run_with(Window<3, 1>());
  launch<Tiling<ForwardPass, Window<3, 2>, 1>>(pass, weights, conv.sums);
}

void MmaConv::run(const ConvBackward& conv, MmaTile tile) {
  const ConvShape& s = conv.shape;
  const Input input(stream_, s, conv.x);
  BackwardPass pass{output_of(s),
                    input.extent,
                    s.stride,
                    static_cast<const Bf16*>(conv.dy),
                    static_cast<const Bf16*>(conv.y),
                    conv.d_sums,
                    static_cast<Bf16*>(conv.d_residual),
                    input.x,
                    conv.pre,
                    static_cast<const Bf16*>(conv.dx_so_far),
                    static_cast<Bf16*>(conv.dx)};
  const WeightView weights{conv.weight, s.out, s.in, s.taps(), true};
  const bool few_chunks = s.out <= 2 * kChunk;

  const auto run_with = [&]<class W>(W) {
    if (tile == MmaTile::kFused) {
      if (few_chunks) return launch<Tiling<BackwardPass, W, 1, 2>>(pass, weights, conv.d_affine, &conv);
      return launch<Tiling<BackwardPass, W, 1, 4>>(pass, weights, conv.d_affine, &conv);
    }
    std::shared_ptr<Bf16[]> whole;
    if (conv.dx != nullptr) {
      // The data gradient leaves its prologue's result behind, so that the weight gradient need not redo it.
      if (conv.d_weight != nullptr && pass.d_sums != nullptr && pass.whole == nullptr) {
        pass.whole = (whole = stream_.scratch<Bf16>(s.out_pixels() * s.out)).get();
      }
      tile == MmaTile::kWide ? launch<Tiling<BackwardPass, W, 2>>(pass, weights, conv.d_affine)
                             : launch<Tiling<BackwardPass, W, 1>>(pass, weights, conv.d_affine);
      if (pass.whole != nullptr) pass.dy = pass.whole, pass.d_sums = nullptr;
    }
    if (conv.d_weight == nullptr) return;
    few_chunks ? launch<Tiling<BackwardPass, W, 0, 2>>(pass, weights, nullptr, &conv)
               : launch<Tiling<BackwardPass, W, 0, 4>>(pass, weights, nullptr, &conv);
  };
  s.kernel == 1 ? run_with(Window<1, 1>()) : run_with(Window<3, 1>());
}

}  // namespace conmatch::cuda
