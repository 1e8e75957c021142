#include "kernels/cuda/mma/conv.cuh"

#include "kernels/cuda/implicit_gemm/conv.cuh"
#include "kernels/cuda/mma/kernel.cuh"
#include "kernels/cuda/padded_image.cuh"
#include "kernels/cuda/split_k.cuh"

namespace conmatch::cuda {

using namespace mma_conv;

namespace {

bool supports_shape(const ConvShape& s) {
  constexpr int kMaxChannels = 8192;
  const int64_t channels = std::max({s.in, s.out, kVec});
  // Offsets are ints, with room for the rows of a tile that hang over the image.
  const int64_t pixels = s.in_pixels() + 2 * kTile * (s.width + int64_t{1});
  return s.type == DType::kBf16 && s.groups == 1 && s.kernel <= 3 && s.stride <= 2 && s.out % kVec == 0 &&
         (s.in % kVec == 0 || s.in < kVec) && channels <= kMaxChannels && pixels * channels <= INT32_MAX;
}

// Each of the selections below calls use(Config()) with the instance for a layer, and returns false if there
// is none. The first that fits into the GPU's shared memory is taken.
template <class... Configs, class Use>
bool first_that_fits(const Stream& stream, const Use& use) {
  const auto try_one = [&]<class C>(C config) {
    if (sizeof(typename C::Shared) > stream.max_shared_bytes()) return false;
    use(config);
    return true;
  };
  return (try_one(Configs()) || ...);
}

bool select_fprop(const Stream& stream, const ConvShape& s, MmaTile tile, const auto& use) {
  if (tile == MmaTile::kFused || s.stride > 1) return false;
  if (tile == MmaTile::kWide) {
    return s.kernel == 3 && s.out > kNSlice && first_that_fits<Config<Fprop, 3, 32, 2>>(stream, use);
  }
  if (s.kernel == 1) return first_that_fits<Config<Fprop, 1, 16, 1>>(stream, use);
  if (s.in <= 16) return first_that_fits<Config<Fprop, 3, 16, 1>>(stream, use);
  return first_that_fits<Config<Fprop, 3, 32, 1>, Config<Fprop, 3, 16, 1>>(stream, use);
}

bool select_fused(const Stream& stream, const ConvShape& s, const auto& use) {
  if (s.stride > 1) return false;
  if (s.kernel == 1) return s.out <= 32 && first_that_fits<Config<Dgrad, 1, 32, 1, 4, 2>>(stream, use);
  if (s.out <= 32) {
    return first_that_fits<Config<Dgrad, 3, 32, 1, 4>, Config<Dgrad, 3, 32, 1, 4, 2>>(stream, use);
  }
  return s.out <= 64 && first_that_fits<Config<Dgrad, 3, 64, 1, 8>>(stream, use);
}

bool select_dgrad(const Stream& stream, const ConvShape& s, MmaTile tile, const auto& use) {
  if (tile == MmaTile::kWide) {
    return s.stride == 1 && s.in > kNSlice && first_that_fits<Config<Dgrad, 3, 32, 2>>(stream, use);
  }
  if (s.stride > 1) return first_that_fits<Config<StridedDgrad, 3, 32, 1, 0, 2>>(stream, use);
  return first_that_fits<Config<Dgrad, 3, 16, 1>>(stream, use);
}

bool select_wgrad(const Stream& stream, const ConvShape& s, const auto& use) {
  if (s.out <= 32) return first_that_fits<Config<Dgrad, 3, 32, 0, 4>>(stream, use);
  return first_that_fits<Config<Dgrad, 3, 64, 0, 4>, Config<Dgrad, 3, 32, 0, 4>>(stream, use);
}

constexpr auto kIgnore = [](auto) {};

// The launches of one call of the op.
class Layer {
 public:
  Layer(Stream& stream, const ConvShape& shape, const uint4* weights)
      : stream_(stream), layer_(shape), weights_(weights) {}

  template <class C>
  void forward(C, const ConvForward& conv) {
    const ConvShape& s = layer_.s;
    launch<C>({tiles(), input(conv), FpropEpilogue(conv), s.height, s.width}, conv.sums, nullptr);
  }

  // Unless `total_dy` is null, it receives the total gradient of y.
  template <class C>
  void backward(C, const ConvBackward& conv, Bf16* total_dy) {
    const ConvShape& s = layer_.s;
    const auto* y = static_cast<const Bf16*>(conv.d_sums != nullptr ? conv.y : nullptr);
    const TotalGradient source{{static_cast<const Bf16*>(conv.dy), y}, s.out, conv.d_sums};
    const DgradEpilogue epilogue(conv, layer_.padded_in());
    launch<C>({tiles(), source, epilogue, s.height, s.width, input(conv), total_dy}, conv.d_affine, &conv);
  }

  void finish() const { reduce_.run(stream_, layer_); }

 private:
  TileGrid tiles() const { return {layer_.s.batch, layer_.s.out_height(), layer_.s.out_width()}; }
  ActivatedInput input(const auto& conv) const {
    return {{static_cast<const Bf16*>(conv.x)}, layer_.padded_in(), conv.pre};
  }

  // `sums` receives the epilogue's two sums, and `gradients` what wgrad warps compute.
  template <class C>
  void launch(typename C::Params p, float* sums, const ConvBackward* gradients) {
    const int result_channels = p.epilogue.channels;
    dim3 grid(1, ceil_div(result_channels, kNSlice * std::max(C::kNSlices, 1)));
    if (C::kHasWgrad) grid.z = ceil_div(p.source.channels, C::Halo::kChannels);
    const int resident =
        stream_.resident_blocks(conv_kernel<C>, C::kThreads, sizeof(typename C::Shared), C::kMinBlocksPerSm);
    const int wanted = std::max(resident / static_cast<int>(grid.y * grid.z), 1);
    p.tiles.per_block = std::max(ceil_div(p.tiles.count, wanted), C::kTiles);
    const int parts = ceil_div(p.tiles.count, p.tiles.per_block);
    grid.x = parts;

    const ConvShape& s = layer_.s;
    const double pixel_bytes = static_cast<double>(s.out_pixels()) * sizeof(Bf16);
    const int source_arrays = (p.source.has_prologue() ? C::Source::kArrays : 1) + (p.source_copy ? 1 : 0);
    Cost cost{pixel_bytes * source_arrays * p.source.channels,
              s.cost(0, 0, C::kHasConv + C::kHasWgrad).flops};
    if (C::kHasConv) {
      p.weights = weights_;
      reduce_.sums = Partials(stream_, parts, 2 * result_channels, sums);
      p.partial_sums = reduce_.sums.values.get();
      cost.bytes += epilogue_bytes(p.epilogue, s.in_pixels()) + 2.0 * s.weights() + reduce_.sums.bytes();
    }
    if (C::kHasWgrad) {
      reduce_.weights = Partials(stream_, parts, static_cast<int>(layer_.weights()), gradients->d_weight);
      reduce_.bias = Partials(stream_, parts * static_cast<int>(grid.y), s.out, gradients->d_bias);
      p.partial_weights = reduce_.weights.values.get();
      p.partial_bias = reduce_.bias.values.get();
      const bool epilogue_reads_x = C::kHasConv && p.wgrad_input.has_prologue();
      cost.bytes += (epilogue_reads_x ? 0 : pixel_bytes * result_channels) + reduce_.weights.bytes();
    }
    stream_.launch(conv_kernel<C>, grid, C::kThreads, sizeof(typename C::Shared), {p}, cost);
  }

  Stream& stream_;
  MergedGroups layer_;
  const uint4* weights_;
  SplitKReduce reduce_;
};

// What is left to do after the data gradient, which has written `total_dy` unless that is null.
ConvBackward after_dgrad(const ConvBackward& conv, const Bf16* total_dy) {
  return {.shape = conv.shape,
          .x = conv.x,
          .pre = conv.pre,
          .weight = conv.weight,
          .y = nullptr,
          .dy = total_dy != nullptr ? total_dy : conv.dy,
          .d_sums = nullptr,
          .dx_so_far = nullptr,
          .dx = nullptr,
          .d_affine = nullptr,
          .d_weight = conv.d_weight,
          .d_bias = conv.d_bias,
          .d_residual = nullptr};
}

}  // namespace

bool MmaConv::supports(const ConvForward& conv, MmaTile tile) const {
  return supports_shape(conv.shape) && select_fprop(stream_, conv.shape, tile, kIgnore);
}

bool MmaConv::supports(const ConvBackward& conv, MmaTile tile) const {
  const ConvShape& s = conv.shape;
  const bool dgrad = conv.dx != nullptr;
  const bool wgrad = conv.d_weight != nullptr;
  if (!supports_shape(s)) return false;
  if (tile == MmaTile::kFused) return dgrad && wgrad && select_fused(stream_, s, kIgnore);
  if (s.kernel == 1) return false;
  if (s.stride > 1) return dgrad && select_dgrad(stream_, s, tile, kIgnore) && implicit_gemm::supports(s);
  if (!dgrad) return wgrad && tile == MmaTile::kNarrow && select_wgrad(stream_, s, kIgnore);
  return select_dgrad(stream_, s, tile, kIgnore) && select_wgrad(stream_, s, kIgnore);
}

void MmaConv::run(const ConvForward& unpadded, MmaTile tile) {
  const ConvShape& s = unpadded.shape;
  const auto weights = weights_.get({unpadded.weight, s.out, s.in, s.taps(), false});
  with_padded_image(stream_, unpadded, [&](const ConvForward& conv) {
    Layer layer(stream_, s, weights.get());
    select_fprop(stream_, s, tile, [&](auto config) { layer.forward(config, conv); });
    layer.finish();
  });
}

void MmaConv::run(const ConvBackward& unpadded, MmaTile tile) {
  const ConvShape& s = unpadded.shape;
  const auto weights = unpadded.dx ? weights_.get({unpadded.weight, s.out, s.in, s.taps(), true}) : nullptr;
  // A dgrad kernel leaves its prologue's result behind, so that the wgrad kernel need not compute it again.
  const bool in_two_kernels =
      tile != MmaTile::kFused && unpadded.dx != nullptr && unpadded.d_weight != nullptr;
  const bool needs_copy = in_two_kernels && unpadded.d_sums != nullptr && unpadded.d_residual == nullptr;
  const auto scratch = needs_copy ? stream_.scratch<Bf16>(s.out_pixels() * s.out) : nullptr;
  Bf16* copy = needs_copy ? scratch.get() : static_cast<Bf16*>(unpadded.d_residual);

  with_padded_image(stream_, unpadded, [&](const ConvBackward& conv) {
    Layer layer(stream_, s, weights.get());
    const auto first_kernel = [&](auto config) { layer.backward(config, conv, copy); };
    if (tile == MmaTile::kFused) {
      select_fused(stream_, s, first_kernel);
    } else if (conv.dx != nullptr) {
      select_dgrad(stream_, s, tile, first_kernel);
    } else {
      select_wgrad(stream_, s, first_kernel);
    }
    if (in_two_kernels && s.stride == 1) {
      select_wgrad(stream_, s,
                   [&](auto config) { layer.backward(config, after_dgrad(conv, copy), nullptr); });
    }
    layer.finish();
  });
  // Wgrad warps have no stride.
  if (in_two_kernels && s.stride > 1) implicit_gemm::run(stream_, after_dgrad(unpadded, copy));
}

}  // namespace conmatch::cuda
