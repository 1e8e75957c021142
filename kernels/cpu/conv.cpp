// The fused convolution on the CPU. NHWC, fp32 arithmetic; bf16 is a storage format only.
// A task takes a few images through load, multiply and finish while they sit in the second-level cache, so
// each tensor crosses the memory bus once a pass. Tasks are cut by the shape alone and their sums are added
// in order: the result does not depend on the number of threads.
#include "kernels/cpu/conv.h"

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/patterns.h"

namespace conmatch::cpu {
namespace {

// A thread's working memory, on a cache line's boundary. It only ever grows.
enum Workspace { kInput, kGradient, kGradientPanels, kRaw, kWorkspaces };

[[gnu::noinline]] float* workspace(Workspace which, size_t count) {
  struct alignas(64) Line {
    float values[16];
  };
  thread_local std::vector<Line> memory[kWorkspaces];
  if (memory[which].size() <= count / 16) memory[which].resize(count / 16 + 1);
  return memory[which].front().values;
}

// Images with a border of zeros, so that a tap is a fixed offset.
struct Padded {
  int height, width, channels, border;
  // An odd number of cache lines from pixel to pixel spreads a channel over all sets of the cache.
  int pitch = channels % 32 == 0 ? channels + 16 : channels;
  int line = (width + 2 * border) * pitch;
  int image = (height + 2 * border) * line;

  int at(int n, int y, int x) const { return n * image + (y + border) * line + (x + border) * pitch; }

  // Calls write(pixel, to) for each pixel of `count` images.
  void fill(float* to, int count, const auto& write) const {
    for (int n = 0, pixel = 0; n < count; ++n) {
      to = std::fill_n(to, border * line, 0.0F);
      for (int y = 0; y < height; ++y) {
        to = std::fill_n(to, border * pitch, 0.0F);
        for (int x = 0; x < width; ++x, to += pitch) write(pixel++, to);
        to = std::fill_n(to, border * pitch, 0.0F);
      }
      to = std::fill_n(to, border * line, 0.0F);
    }
  }
};

// What the forward and the backward pass have in common: the grouping of images, and the input.
template <class T>
struct Layer {
  ConvShape s;
  const T* x;
  Activation pre;
  int in_pixels = s.height * s.width, out_pixels = s.out_height() * s.out_width();
  int group = std::clamp(256 / out_pixels, 1, s.batch), groups = ceil_div(s.batch, group);
  Padded input{s.height, s.width, s.in, s.pad()};
  std::vector<int> centres, taps;  // offsets into `input`: of each output pixel, and from there

  Layer(const ConvShape& shape, const void* values, const Activation& activation)
      : s(shape), x(static_cast<const T*>(values)), pre(activation) {
    for (int i = 0; i < group * out_pixels; ++i) {
      const int pixel = i % out_pixels;
      centres.push_back(
          input.at(i / out_pixels, pixel / s.out_width() * s.stride, pixel % s.out_width() * s.stride));
    }
    for (int tap = 0; tap < s.taps(); ++tap) {
      const int offset = (tap / s.kernel - s.pad()) * input.line + (tap % s.kernel - s.pad()) * input.pitch;
      for (int in = 0; in < s.in; ++in) taps.push_back(offset + in);
    }
  }

  int images_in(int g) const { return std::min(group, s.batch - g * group); }
  std::span<const int> centres_of(int g) const { return std::span(centres).first(images_in(g) * out_pixels); }

  template <class V>
  const float* load_input(int g) const {
    float* padded = workspace(kInput, group * input.image);
    const T* first = x + int64_t{g} * group * in_pixels * s.in;
    input.fill(padded, images_in(g), [first, pre = pre, in = s.in](int pixel, float* to) {
      over_channels<V>(in, [&]<class W>(W, int c) {
        W v = load<W>(first + pixel * in + c);
        if (pre.affine != nullptr) {
          v = v * load<W>(pre.affine + c) + load<W>(pre.affine + in + c);
          v = rounded<T>(v > 0 ? v : v * pre.slope);
        }
        store(to + c, v);
      });
    });
    return padded;
  }
};

// Lays value(k, col) out as panels.
std::shared_ptr<float[]> pack(Backend& backend, const Panels& panels, int depth, int cols,
                              const auto& value) {
  auto packed = backend.scratch<float>(static_cast<size_t>(std::max(depth, 1)) * panels.cols);
  for_cells(depth, panels.cols, [&, to = packed.get()](int64_t k, int col) {
    to[panels.at(depth, k, col)] = col < cols ? static_cast<float>(value(static_cast<int>(k), col)) : 0;
  });
  return packed;
}

// Adds up the rows of a [parts, cols] matrix, in order.
void add_parts(const float* partial, int parts, int cols, float* totals) {
  for (int col = 0; col < cols; ++col) {
    double total = 0;
    for (int part = 0; part < parts; ++part) total += partial[part * cols + col];
    totals[col] = static_cast<float>(total);
  }
}

template <class W>
void add_to(float* sum, W term) {
  store(sum, load<W>(sum) + term);
}

template <class T>
void forward(Backend& backend, InstructionSet set, const ConvForward& conv) {
  const ConvShape& s = conv.shape;
  const Layer<T> layer(s, conv.x, conv.pre);
  const Panels panels(set, s.out);
  const auto weights = pack(backend, panels, s.taps() * s.in, s.out, [&](int k, int out) {
    return T(conv.weight[(out * s.in + k % s.in) * s.taps() + k / s.in]);
  });
  const auto partial = backend.scratch<float>(size_t{2} * layer.groups * s.out);

  parallel(layer.groups, [&](int g) {
    run_task(set, [&, conv, out = s.out]<class V>(V) {
      const auto centres = layer.centres_of(g);
      float* raw = workspace(kRaw, centres.size() * panels.cols);
      multiply<V>({layer.template load_input<V>(g), centres, layer.taps, weights.get(), panels, raw, false});

      const int64_t first = int64_t{g} * layer.group * layer.out_pixels * out;
      over_channels<V>(out, [&]<class W>(W, int c) {
        const W bias = load<W>(conv.bias + c);
        W sum{}, squares{};
        for (size_t pixel = 0; pixel < centres.size(); ++pixel) {
          const int64_t at = first + pixel * out + c;
          W y = load<W>(raw + pixel * panels.cols + c) + bias;
          if (conv.residual != nullptr) y += load<W>(static_cast<const T*>(conv.residual) + at);
          y = rounded<T>(y);
          store(static_cast<T*>(conv.y) + at, y);
          sum += y, squares += y * y;
        }
        store(&partial[2 * g * out + c], sum);
        store(&partial[(2 * g + 1) * out + c], squares);
      });
    });
  });
  if (conv.sums != nullptr) add_parts(partial.get(), layer.groups, 2 * s.out, conv.sums);
}

template <class T>
class Backward {
 public:
  Backward(Backend& backend, InstructionSet set, const ConvBackward& conv)
      : backend_(backend), set_(set), conv_(conv) {
    for (int phase = 0; conv.dx != nullptr && phase < s_.stride * s_.stride; ++phase) {
      phases_.push_back(make_phase(phase / s_.stride, phase % s_.stride));
    }
  }

  void run() const {
    // Each part sums a weight gradient of its own, so there are only as many as the work pays for.
    const int parts = std::min(layer_.groups, std::clamp(ceil_div(s_.out_pixels(), 1024), 4, 64));
    const size_t weights = layer_.taps.size() * out_panels_.cols;
    const auto d_weight = backend_.scratch<float>(parts * weights);
    const auto d_bias = backend_.scratch<float>(static_cast<size_t>(layer_.groups) * s_.out);
    const auto d_affine = backend_.scratch<float>(size_t{2} * layer_.groups * s_.in);

    parallel(parts, [&](int part) {
      run_task(set_, [&]<class V>(V) {
        const int begin = part * layer_.groups / parts, end = (part + 1) * layer_.groups / parts;
        for (int g = begin; g < end; ++g) {
          const auto centres = layer_.centres_of(g);
          float* padded = workspace(kGradient, layer_.group * gradient_.image);
          float* panels = workspace(kGradientPanels, centres.size() * out_panels_.cols);
          load_gradient<V>(g, padded, panels, &d_bias[g * s_.out]);
          if (conv_.dx != nullptr) data_grad<V>(g, padded, &d_affine[2 * g * s_.in]);
          if (conv_.d_weight == nullptr) continue;
          multiply<V>({layer_.template load_input<V>(g), layer_.taps, centres, panels, out_panels_,
                       &d_weight[part * weights], g > begin});
        }
      });
    });

    if (conv_.d_affine != nullptr) add_parts(d_affine.get(), layer_.groups, 2 * s_.in, conv_.d_affine);
    if (conv_.d_weight == nullptr) return;
    add_parts(d_bias.get(), layer_.groups, s_.out, conv_.d_bias);
    Spans(s_.taps() * s_.in, int64_t{parts} * s_.out).run([&](int64_t begin, int64_t end) {
      for (int64_t k = begin; k < end; ++k) {
        float* total = &d_weight[k * out_panels_.cols];
        for (int part = 1; part < parts; ++part) {
          std::transform(total, total + s_.out, total + part * weights, total, std::plus());
        }
        float* to = conv_.d_weight + k % s_.in * s_.taps() + k / s_.in;
        for (int out = 0; out < s_.out; ++out) to[out * s_.in * s_.taps()] = total[out];
      }
    });
  }

 private:
  // Input pixels with the same remainder by the stride are reached by the same taps: a convolution of its
  // own.
  struct Phase {
    std::vector<int> pixels, centres, taps;
    std::shared_ptr<float[]> weights;
  };

  Phase make_phase(int y0, int x0) const {
    Phase phase;
    for (int n = 0; n < layer_.group; ++n) {
      for (int y = y0; y < s_.height; y += s_.stride) {
        for (int x = x0; x < s_.width; x += s_.stride) {
          phase.pixels.push_back((n * s_.height + y) * s_.width + x);
          phase.centres.push_back(gradient_.at(n, y / s_.stride, x / s_.stride));
        }
      }
    }
    std::vector<int> weight_of_term;
    for (int tap = 0; tap < s_.taps(); ++tap) {
      const int y = y0 + s_.pad() - tap / s_.kernel, x = x0 + s_.pad() - tap % s_.kernel;
      if (y % s_.stride != 0 || x % s_.stride != 0) continue;
      for (int out = 0; out < s_.out; ++out) {
        phase.taps.push_back(y / s_.stride * gradient_.line + x / s_.stride * gradient_.pitch + out);
        weight_of_term.push_back(out * s_.in * s_.taps() + tap);
      }
    }
    phase.weights = pack(backend_, in_panels_, static_cast<int>(phase.taps.size()), s_.in,
                         [&](int k, int in) { return T(conv_.weight[weight_of_term[k] + in * s_.taps()]); });
    return phase;
  }

  // The whole gradient of y is the left factor of the data gradient and the right one of the weight gradient.
  template <class V>
  void load_gradient(int g, float* padded, float* panels, float* d_bias) const {
    const ConvBackward conv = conv_;  // copies that no store can alias
    const Panels layout = out_panels_;
    const int out = s_.out;
    const size_t depth = layer_.centres_of(g).size();
    const int64_t first = int64_t{g} * layer_.group * layer_.out_pixels * out;
    if (out != layout.cols) std::fill_n(panels, depth * layout.cols, 0.0F);
    std::fill_n(d_bias, out, 0.0F);
    gradient_.fill(padded, layer_.images_in(g), [&](int pixel, float* to) {
      over_channels<V>(out, [&]<class W>(W, int c) {
        const int64_t at = first + int64_t{pixel} * out + c;
        W whole = load<W>(static_cast<const T*>(conv.dy) + at);
        if (conv.d_sums != nullptr) {
          const W y = load<W>(static_cast<const T*>(conv.y) + at);
          whole = rounded<T>(whole + (load<W>(conv.d_sums + c) + 2 * load<W>(conv.d_sums + out + c) * y));
        }
        if (conv.d_residual != nullptr) store(static_cast<T*>(conv.d_residual) + at, whole);
        store(to + c, whole);
        store(panels + layout.at(depth, pixel, c), whole);
        add_to(d_bias + c, whole);
      });
    });
  }

  template <class V>
  void data_grad(int g, const float* padded, float* d_affine) const {
    const ConvBackward conv = conv_;
    const int in = s_.in, cols = in_panels_.cols;
    const int64_t first = int64_t{g} * layer_.group * layer_.in_pixels * in;
    std::fill_n(d_affine, 2 * in, 0.0F);
    for (const Phase& phase : phases_) {
      const size_t count = phase.centres.size() / layer_.group * layer_.images_in(g);
      const int* pixels = phase.pixels.data();
      float* raw = workspace(kRaw, count * cols);
      multiply<V>(
          {padded, {phase.centres.data(), count}, phase.taps, phase.weights.get(), in_panels_, raw, false});
      over_channels<V>(in, [&]<class W>(W, int c) {
        const bool activated = conv.pre.affine != nullptr;
        const W scale = activated ? load<W>(conv.pre.affine + c) : W{};
        const W shift = activated ? load<W>(conv.pre.affine + in + c) : W{};
        W d_scale{}, d_shift{};
        for (size_t row = 0; row < count; ++row) {
          const int64_t at = first + int64_t{pixels[row]} * in + c;
          W d = load<W>(raw + row * cols + c);
          if (activated) {
            const W x = load<W>(static_cast<const T*>(conv.x) + at);
            d = x * scale + shift > 0 ? d : d * conv.pre.slope;
            d_scale += d * x, d_shift += d;
            d *= scale;
          }
          if (conv.dx_so_far != nullptr) d += load<W>(static_cast<const T*>(conv.dx_so_far) + at);
          store(static_cast<T*>(conv.dx) + at, d);
        }
        add_to(d_affine + c, d_scale);
        add_to(d_affine + in + c, d_shift);
      });
    }
  }

  Backend& backend_;
  InstructionSet set_;
  ConvBackward conv_;
  ConvShape s_ = conv_.shape;
  Layer<T> layer_{s_, conv_.x, conv_.pre};
  Padded gradient_{s_.out_height(), s_.out_width(), s_.out, s_.pad()};
  Panels in_panels_{set_, s_.in}, out_panels_{set_, s_.out};
  std::vector<Phase> phases_;
};

}  // namespace

void run(Backend& backend, InstructionSet set, const ConvForward& conv) {
  with_real_type(conv.shape.type, [&]<class T>(T) { forward<T>(backend, set, conv); });
}

void run(Backend& backend, InstructionSet set, const ConvBackward& conv) {
  with_real_type(conv.shape.type, [&]<class T>(T) { Backward<T>(backend, set, conv).run(); });
}

void run(Backend& backend, InstructionSet set, const Matmul& p) {
  const Panels panels(set, p.n);
  const auto b = pack(backend, panels, p.k, p.n, [&](int i, int col) { return p.right(i, col); });
  std::vector<int> rows(p.m), terms(p.k);
  for (int row = 0; row < p.m; ++row) rows[row] = p.a_transposed ? row : row * p.k;
  for (int i = 0; i < p.k; ++i) terms[i] = p.a_transposed ? i * p.m : i;
  constexpr int kRows = 16 * kTileRows;
  parallel(ceil_div(p.m, kRows), [&](int task) {
    const int first = task * kRows, count = std::min(kRows, p.m - first);
    float* raw = workspace(kRaw, static_cast<size_t>(kRows) * panels.cols);
    run_task(set, [&]<class V>(V) {
      multiply<V>({p.a, std::span(rows).subspan(first, count), terms, b.get(), panels, raw, false});
    });
    for (int row = 0; row < count; ++row) {
      for (int col = 0; col < p.n; ++col) {
        p.c[(first + row) * p.n + col] = raw[row * panels.cols + col] + (p.bias != nullptr ? p.bias[col] : 0);
      }
    }
  });
}

}  // namespace conmatch::cpu
