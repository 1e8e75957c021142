// What the forward pass and the data gradient do around the same multiplication: where a window's pixels
// come from, the prologue on the way in, and the epilogue on the way out.
#pragma once

#include "kernels/cuda/mma/patch.cuh"

namespace conmatch::cuda::mma_conv {

// Two sums for each channel of an octet, over all the pixels that a lane finishes.
struct OctetSums {
  Octet first{}, second{};

  __device__ void add(int i, float a, float b) { first.v[i] += a, second.v[i] += b; }
};

struct ForwardPass {
  static constexpr int kSources = 1;
  Extent source, result;
  int stride;
  const Bf16* x;
  Activation pre;
  const float* bias;
  const Bf16* residual;
  Bf16* y;

  double bytes(bool, bool, int kernel) const {
    return source.bytes() / (kernel == 1 ? stride * stride : 1) + (residual ? 2 : 1) * result.bytes();
  }

  template <class W>
  __device__ int locate(const Corner& corner, int row, int col) const {
    const int gap = W::kKernel == 1 ? stride : 1;
    return source.offset(corner.image, corner.y * stride - W::kPad + row * gap,
                         corner.x * stride - W::kPad + col * gap);
  }

  template <class W>
  __device__ void fetch(Share<W>& share, int channel, uint4* window, uint4*) const {
    share.fetch(window, x, channel, source.channels);
  }

  template <class W>
  __device__ void prologue(Share<W>& share, int channel, uint4* window, const uint4*) const {
    if (pre.affine == nullptr) return;
    const Activator activate(pre, source.channels, channel);
    cp_async_wait_all();  // only now, so that the coefficients load meanwhile
    share.each([&](int place, int, int, int offset) {
      if (offset >= 0) window[place] = activate(window[place]);  // padding stays zero
    });
  }

  __device__ void prefetch_for_epilogue(int at) const {
    if (residual != nullptr) prefetch(residual + at);
  }

  // Bias and residual; the sums of y and of its square, as it is stored.
  struct Epilogue {
    using Inputs = uint4;
    const ForwardPass& pass;
    Octet bias;

    __device__ Epilogue(const ForwardPass& pass, int channel)
        : pass(pass), bias(Octet::from(pass.bias + channel)) {}
    __device__ Inputs load(int at) const {
      return pass.residual != nullptr ? load_global(pass.residual + at) : uint4{};
    }
    __device__ void finish(int at, const Octet& raw, const Inputs& inputs, OctetSums& sums) const {
      const Octet residual = Octet::from(inputs);
      const uint4 packed = Octet::map([&](int i) { return raw[i] + bias[i] + residual[i]; }).packed();
      store_global(pass.y + at, packed);
      const Octet y = Octet::from(packed);
#pragma unroll
      for (int i = 0; i < kOctet; ++i) sums.add(i, y[i], y[i] * y[i]);
    }
  };
};

// A stride-1 convolution of the whole gradient of y with the flipped kernel. At stride 2 the gradient is
// spread out with zeros on its way in: those few layers multiply four times what they need to.
struct BackwardPass {
  static constexpr int kSources = 2;
  Extent source, result;
  int stride;
  const Bf16 *dy, *y;
  const float* d_sums;
  Bf16* whole;  // or null; receives the prologue's result
  const Bf16* x;
  Activation pre;
  const Bf16* dx_so_far;
  Bf16* dx;

  double bytes(bool data_gradient, bool weight_gradient, int) const {
    const int inputs = (weight_gradient || pre.affine ? 1 : 0) + (!data_gradient ? 0 : dx_so_far ? 2 : 1);
    return (!d_sums ? 1 : whole ? 3 : 2) * source.bytes() + inputs * result.bytes();
  }

  template <class W>
  __device__ int locate(const Corner& corner, int row, int col) const {
    const int down = corner.y - W::kPad + row, across = corner.x - W::kPad + col, odd = stride - 1;
    return ((down | across) & odd) != 0 ? -1 : source.offset(corner.image, down >> odd, across >> odd);
  }

  template <class W>
  __device__ void fetch(Share<W>& share, int channel, uint4* window, uint4* second) const {
    share.fetch(window, dy, channel, source.channels);
    if (d_sums != nullptr) share.fetch(second, y, channel, source.channels);
  }

  template <class W>
  __device__ void prologue(Share<W>& share, int channel, uint4* window, const uint4* second) const {
    if (d_sums == nullptr) return;
    const Octet d_sum = Octet::from(d_sums + channel),
                d_squares = Octet::from(d_sums + source.channels + channel);
    cp_async_wait_all();
    const bool writes = whole != nullptr && blockIdx.y == 0;
    share.each([&](int place, int row, int col, int offset) {
      if (offset < 0) return;
      const Octet direct = Octet::from(window[place]), value = Octet::from(second[place]);
      const uint4 g = Octet::map([&](int i) {
                        return whole_gradient(direct[i], value[i], d_sum[i], d_squares[i]);
                      }).packed();
      window[place] = g;
      const auto in_patch = [](int i) {
        return i >= W::kPad && i < W::kPad + kPatch;
      };  // the rest is a neighbour's
      if (writes && in_patch(row) && in_patch(col)) store_global(whole + offset + channel, g);
    });
  }

  __device__ void prefetch_for_epilogue(int at) const {
    if (pre.affine != nullptr) prefetch(x + at);
    if (dx_so_far != nullptr) prefetch(dx_so_far + at);
  }

  // The activation's mask and BN's scale; the gradients of scale and shift.
  struct Epilogue {
    struct Inputs {
      uint4 x, so_far;
    };
    const BackwardPass& pass;
    Octet scale = Octet::map([](int) { return 1.0F; }), shift = scale;  // with x = 0, no activation at all

    __device__ Epilogue(const BackwardPass& pass, int channel) : pass(pass) {
      if (pass.pre.affine == nullptr) return;
      scale = Octet::from(pass.pre.affine + channel);
      shift = Octet::from(pass.pre.affine + pass.result.channels + channel);
    }
    __device__ Inputs load(int at) const {
      return {pass.pre.affine != nullptr ? load_global(pass.x + at) : uint4{},
              pass.dx_so_far != nullptr ? load_global(pass.dx_so_far + at) : uint4{}};
    }
    __device__ void finish(int at, const Octet& raw, const Inputs& inputs, OctetSums& sums) const {
      const Octet x = Octet::from(inputs.x), so_far = Octet::from(inputs.so_far);
      const Octet dx = Octet::map([&](int i) {
        const float d = leaky_relu_grad(x[i] * scale[i] + shift[i], pass.pre.slope, raw[i]);
        sums.add(i, d * x[i], d);
        return d * scale[i] + so_far[i];
      });
      store_global(pass.dx + at, dx.packed());
    }
  };
};

}  // namespace conmatch::cuda::mma_conv
