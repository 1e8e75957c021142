// The products of kernel.cuh, and the passes around them. Bias, residual and the gradient so far are fused;
// prologues and channel sums are passes of their own.
#include "kernels/cuda/general/conv.cuh"

#include "kernels/cuda/general/pixel_product.cuh"
#include "kernels/cuda/general/weight_product.cuh"
#include "kernels/cuda/patterns.cuh"
#include "kernels/functors/channels.h"

namespace conmatch::cuda::general {
namespace {

// Writes an octet of PixelJob::weights.
struct PackWeights {
  Bundles b;
  bool backward;
  const float* master;
  uint4* packed;

  Cost cost() const { return {kOctet * sizeof(float) + sizeof(uint4)}; }
  __device__ void operator()(int64_t octet) const {
    const int sources = backward ? b.outs : b.ins, results = backward ? b.ins : b.outs,
              i = static_cast<int>(octet) * kOctet;
    const int tap = i / sources % b.s.taps(), result = i / sources / b.s.taps(),
              source = result / results * sources + i % sources;
    const Octet weights = Octet::map([&](int c) {
      const int at = backward ? b.place(source + c, result, tap) : b.place(result, source + c, tap);
      return at >= 0 ? master[at] : 0.0F;
    });
    store_global(packed + octet, weights.packed());
  }
};

struct ActivateOctet {
  const Bf16* x;
  Activation pre;
  Bf16* a;
  int channels;

  Cost cost() const { return {2 * sizeof(uint4)}; }
  __device__ void operator()(int64_t pixel, int octet) const {
    const int64_t at = pixel * channels + octet * kOctet;
    store_global(a + at, mma_conv::Activator(pre, channels, octet * kOctet)(load_global(x + at)));
  }
};

// The same for an image, whose few channels are padded to an octet. The activation is optional.
struct ActivateImage : ActivateOctet {
  __device__ void operator()(int64_t pixel) const {
    const Octet padded = Octet::map([&](int c) {
      if (c >= channels) return 0.0F;
      const float v = x[pixel * channels + c];
      return pre.affine != nullptr ? leaky_relu(v * pre.affine[c] + pre.affine[channels + c], pre.slope) : v;
    });
    store_global(a + pixel * kOctet, padded.packed());
  }
};

// Takes that padding off a gradient.
struct Unpad {
  const float* padded;
  float* values;
  int channels;

  __device__ void operator()(int64_t pixel, int c) const {
    values[pixel * channels + c] = padded[pixel * kOctet + c];
  }
};

struct WholeGradientOctet {
  const Bf16 *dy, *y;
  const float* d_sums;
  Bf16* whole;
  int channels;

  Cost cost() const { return {3 * sizeof(uint4)}; }
  __device__ void operator()(int64_t pixel, int octet) const {
    const int64_t at = pixel * channels + octet * kOctet;
    const Octet direct = Octet::from(load_global(dy + at)), value = Octet::from(load_global(y + at));
    const Octet d_sum = Octet::from(d_sums + octet * kOctet),
                d_squares = Octet::from(d_sums + channels + octet * kOctet);
    const Octet g =
        Octet::map([&](int c) { return whole_gradient(direct[c], value[c], d_sum[c], d_squares[c]); });
    store_global(whole + at, g.packed());
  }
};

// One call of the op, with its temporary memory.
class Layer {
 public:
  Layer(Stream& stream, const ConvShape& shape) : stream_(stream), s_(shape), b_(shape) {}

  void forward(const ConvForward& c) {
    PixelJob job = pixel_job(false, activated(c.x, c.pre), c.weight);
    job.bias = c.bias, job.addend = static_cast<const Bf16*>(c.residual), job.sum = static_cast<Bf16*>(c.y);
    multiply(job);
    if (c.sums != nullptr)
      sum_columns(stream_, s_.out_pixels(), s_.out, ChannelSums<Bf16>{{c.sums, s_.out}, job.sum});
  }

  void backward(const ConvBackward& c) {
    const auto* g = static_cast<const Bf16*>(c.dy);
    if (c.d_sums != nullptr) {
      Bf16* whole = c.d_residual != nullptr ? static_cast<Bf16*>(c.d_residual)
                                            : temporary<Bf16>(s_.out_pixels() * s_.out);
      for_cells(stream_, s_.out_pixels(), s_.out / kOctet,
                WholeGradientOctet{g, static_cast<const Bf16*>(c.y), c.d_sums, whole, s_.out});
      g = whole;
    }
    if (c.dx != nullptr) data_grad(c, g);
    if (c.d_weight == nullptr) return;
    weight_grad(activated(c.x, c.pre), g, c.d_weight);
    sum_columns(stream_, s_.out_pixels(), s_.out, ColumnSum<Bf16>{{c.d_bias, s_.out}, g});
  }

 private:
  static int tile_cols(int channels) { return channels <= 32 ? 32 : 64; }
  bool is_image() const { return s_.in < kOctet; }
  int64_t packed_weights() const { return int64_t{s_.out} * b_.ins * s_.taps(); }

  // A 1x1 kernel with a stride reads only some of the input.
  double bytes_read_of_input() const {
    return s_.kernel == 1 ? b_.output().bytes() / s_.out * b_.input().channels : b_.input().bytes();
  }

  const Bf16* activated(const void* values, const Activation& pre) {
    const auto* x = static_cast<const Bf16*>(values);
    if (pre.affine == nullptr && !is_image()) return x;
    const ActivateOctet activate{x, pre, temporary<Bf16>(s_.in_pixels() * b_.input().channels), s_.in};
    is_image() ? for_each(stream_, s_.in_pixels(), ActivateImage{activate})
               : for_cells(stream_, s_.in_pixels(), s_.in / kOctet, activate);
    return activate.a;
  }

  PixelJob pixel_job(bool backward, const Bf16* values, const float* master) {
    auto* packed = temporary<uint4>(packed_weights() / kOctet);
    for_each(stream_, packed_weights() / kOctet, PackWeights{b_, backward, master, packed});
    PixelJob job{b_.input(), b_.output(), b_.ins,
                 b_.outs,    s_.kernel,   s_.stride,
                 backward,   values,      reinterpret_cast<const Bf16*>(packed)};
    if (backward) std::swap(job.source, job.result), std::swap(job.sources, job.results);
    return job;
  }

  void multiply(const PixelJob& job) {
    const int cols = tile_cols(job.results), phases = job.phases();
    const int pixels = s_.batch * ceil_div(job.result.height, phases) * ceil_div(job.result.width, phases);
    const dim3 grid(ceil_div(pixels, kRows), b_.count * ceil_div(job.results, cols), phases * phases);
    const double bytes = (job.backward ? job.source.bytes() : bytes_read_of_input()) +
                         (job.raw || job.addend ? 2 : 1) * job.result.bytes() +
                         2.0 * static_cast<double>(packed_weights());
    launch<PixelProduct>(job, cols, grid, bytes);
  }

  void data_grad(const ConvBackward& c, const Bf16* g) {
    const auto* so_far = static_cast<const Bf16*>(c.dx_so_far);
    auto* dx = static_cast<Bf16*>(c.dx);
    PixelJob job = pixel_job(true, g, c.weight);
    if (c.pre.affine == nullptr && !is_image()) {
      job.addend = so_far, job.sum = dx;
      return multiply(job);
    }
    float* da = job.raw = temporary<float>(s_.in_pixels() * job.result.channels);
    multiply(job);
    if (is_image()) {
      da = temporary<float>(s_.in_pixels() * s_.in);
      for_cells(stream_, s_.in_pixels(), s_.in, Unpad{job.raw, da, s_.in});
    }
    if (c.pre.affine == nullptr)
      return for_cells(stream_, s_.in_pixels(), s_.in, AddOn<Bf16, float>{da, nullptr, so_far, dx, s_.in});
    sum_columns(stream_, s_.in_pixels(), s_.in,
                ActivateGrad<Bf16, float>{
                    {c.d_affine, s_.in}, static_cast<const Bf16*>(c.x), c.pre, da, so_far, dx, 1});
  }

  void weight_grad(const Bf16* a, const Bf16* g, float* d_weight) {
    // The pixels are cut into as many parts as fill the card, each of at least four turns.
    const int cols = tile_cols(b_.outs), down = ceil_div(s_.taps() * b_.ins, kRows),
              across = b_.count * ceil_div(b_.outs, cols);
    const int all_turns = ceil_div(s_.out_pixels(), kTerms);
    const int wanted = std::clamp(4 * stream_.sm_count() / (down * across), 1, ceil_div(all_turns, 4));
    const int turns = ceil_div(all_turns, wanted), parts = ceil_div(all_turns, turns),
              size = down * across * kRows * cols;
    auto* partial = temporary<float>(int64_t{parts} * size);
    launch<WeightProduct>(WeightJob{b_, b_.input(), a, g, turns, partial}, cols, dim3(down, across, parts),
                          bytes_read_of_input() + b_.output().bytes() + 4.0 * parts * size);
    launch_columns(stream_, parts, size, 1, FinishWeights{b_, cols, down, size, partial, d_weight});
  }

  template <template <int> class Product>
  void launch(const auto& job, int cols, dim3 grid, double bytes) {
    const Cost cost{bytes, s_.cost(0, 0, 1).flops};
    if (cols == 32)
      return stream_.launch(implicit_gemm<Product<32>>, grid, kThreads, kSharedBytes, {job}, cost);
    stream_.launch(implicit_gemm<Product<64>>, grid, kThreads, kSharedBytes, {job}, cost);
  }

  template <class T>
  T* temporary(int64_t count) {
    return static_cast<T*>(held_.emplace_back(stream_.borrow(count * sizeof(T))).get());
  }

  Stream& stream_;
  ConvShape s_;
  Bundles b_;
  std::vector<std::shared_ptr<void>> held_;
};

}  // namespace

bool supports(const ConvShape& s) {
  // Offsets are ints, with room for a tile's overhang, and a grid's depth ends at 65,535.
  constexpr int kMostChannels = 1 << 16, kMostWeights = 1 << 28, kLongestStride = 255;
  const Bundles b(s);
  const int64_t elements = std::max(s.in_pixels() * b.input().channels, s.out_pixels() * s.out);
  return s.type == DType::kBf16 && b.ins % kOctet == 0 && b.outs % kOctet == 0 &&
         s.stride <= kLongestStride && std::max(s.in, s.out) <= kMostChannels &&
         elements <= INT32_MAX - kMostChannels &&
         (int64_t{s.taps()} * b.ins + kRows) * (s.out + kTerms) <= kMostWeights;
}

void run(Stream& stream, const ConvForward& conv) { Layer(stream, conv.shape).forward(conv); }
void run(Stream& stream, const ConvBackward& conv) { Layer(stream, conv.shape).backward(conv); }

}  // namespace conmatch::cuda::general
