// Passes over NHWC activations, seen as [pixels, channels]: the parts of batch norm, and what the fused
// convolution does on its way in and out.
#pragma once

#include <cmath>

#include "kernels/conv.h"
#include "kernels/teams.h"

namespace conmatch {

// The end of a sum_columns functor whose N totals make a plain [N, cols] array.
struct StoreTotals {
  float* totals;
  int cols;

  template <size_t N>
  HOST_DEVICE void store(int col, const Terms<N>& terms) const {
    for (size_t k = 0; k < N; ++k) totals[k * cols + col] = terms[k];
  }
};

template <class T>
struct ColumnSum : StoreTotals {
  const T* x;
  Cost cost() const { return {sizeof(T)}; }
  HOST_DEVICE Terms<1> operator()(int64_t row, int c) const { return {float{x[row * cols + c]}}; }
};

template <class T>
struct ChannelSums : StoreTotals {
  const T* x;
  Cost cost() const { return {sizeof(T)}; }
  HOST_DEVICE Terms<2> operator()(int64_t pixel, int c) const {
    const float v = x[pixel * cols + c];
    return {v, v * v};
  }
};

template <class T>
struct WholeGradient {
  const T* dy;  // or null
  const T* y;
  const float* d_sums;
  T* whole;
  int channels;

  Cost cost() const { return {3 * sizeof(T)}; }
  HOST_DEVICE void operator()(int64_t pixel, int c) const {
    const int64_t at = pixel * channels + c;
    const float direct = dy != nullptr ? float{dy[at]} : 0.0F;
    whole[at] = T(whole_gradient(direct, y[at], d_sums[c], d_sums[channels + c]));
  }
};

// BN and leaky ReLU, then the mean over each run of `pool` pixels.
template <class T, class Out>
struct Activate {
  const T* x;
  Activation pre;
  Out* y;
  int channels, pool;

  Cost cost() const { return {1.0 * pool * sizeof(T) + sizeof(Out)}; }
  HOST_DEVICE void operator()(int64_t row, int c) const {
    const float scale = pre.affine[c], shift = pre.affine[channels + c];
    float sum = 0;
    for (int64_t pixel = row * pool; pixel < (row + 1) * pool; ++pixel) {
      sum += leaky_relu(x[pixel * channels + c] * scale + shift, pre.slope);
    }
    y[row * channels + c] = Out(sum / static_cast<float>(pool));
  }
};

// Writes dx, and sums the gradients of scale and shift.
template <class T, class Out>
struct ActivateGrad : StoreTotals {
  const T* x;
  Activation pre;
  const Out* dy;
  const T* dx_so_far;  // or null
  T* dx;
  int pool;

  Cost cost() const { return {(dx_so_far ? 3.0 : 2.0) * pool * sizeof(T) + sizeof(Out)}; }
  HOST_DEVICE Terms<2> operator()(int64_t row, int c) const {
    const float scale = pre.affine[c], shift = pre.affine[cols + c];
    const float share = dy[row * cols + c] / static_cast<float>(pool);
    Terms<2> terms{};
    for (int64_t pixel = row * pool; pixel < (row + 1) * pool; ++pixel) {
      const int64_t at = pixel * cols + c;
      const float v = x[at], d = leaky_relu_grad(v * scale + shift, pre.slope, share);
      dx[at] = T(d * scale + (dx_so_far != nullptr ? float{dx_so_far[at]} : 0.0F));
      terms[0] += d * v, terms[1] += d;
    }
    return terms;
  }
};

// y = raw + bias + addend, the last two being optional.
template <class T, class Raw>
struct AddOn {
  const Raw* raw;
  const float* bias;
  const T* addend;
  T* y;
  int channels;

  Cost cost() const { return {sizeof(Raw) + (addend ? 2.0 : 1.0) * sizeof(T)}; }
  HOST_DEVICE void operator()(int64_t pixel, int c) const {
    const int64_t at = pixel * channels + c;
    y[at] = T(raw[at] + (bias != nullptr ? bias[c] : 0.0F) + (addend != nullptr ? float{addend[at]} : 0.0F));
  }
};

}  // namespace conmatch
