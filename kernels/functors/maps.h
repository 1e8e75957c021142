// Passes over NHWC maps that networks other than the Wide ResNet need: joins, pooling, picking pixels.
#pragma once

#include "kernels/functors/channels.h"

namespace conmatch {

// (x * scale + shift) * weight[image]. The affine part and the weight are optional.
template <class T>
struct Branch {
  const T* x;
  const float *affine, *weight;
  int channels, pixels;  // of one image

  HOST_DEVICE float scale(int c) const { return affine != nullptr ? affine[c] : 1.0F; }
  HOST_DEVICE float share(int64_t pixel) const { return weight != nullptr ? weight[pixel / pixels] : 1.0F; }
  HOST_DEVICE float operator()(int64_t pixel, int c) const {
    const float shift = affine != nullptr ? affine[channels + c] : 0.0F;
    return (x[pixel * channels + c] * scale(c) + shift) * share(pixel);
  }
};

template <class T, int kBranches>
struct AddUp {
  Branch<T> branches[kBranches];
  float slope;
  T* y;

  Cost cost() const { return {(kBranches + 1) * sizeof(T)}; }
  HOST_DEVICE void operator()(int64_t pixel, int c) const {
    float sum = 0;
    for (const Branch<T>& branch : branches) sum += branch(pixel, c);
    y[pixel * branches[0].channels + c] = T(leaky_relu(sum, slope));
  }
};

// For one branch: writes dx, and sums the gradients of scale and shift.
template <class T>
struct AddUpGrad : StoreTotals {
  Branch<T> branch;
  float slope;
  const T *y, *dy;
  T* dx;

  Cost cost() const { return {4 * sizeof(T)}; }
  HOST_DEVICE Terms<2> operator()(int64_t pixel, int c) const {
    const int64_t at = pixel * cols + c;
    const float d = leaky_relu_grad(y[at], slope, dy[at]) * branch.share(pixel);
    dx[at] = T(d * branch.scale(c));
    return {d * branch.x[at], d};
  }
};

struct MapSize {
  int height, width;

  struct Pixel {
    int64_t image;
    int y, x;
  };
  HOST_DEVICE Pixel operator[](int64_t index) const {
    const int place = static_cast<int>(index % (height * width));
    return {index / (height * width), place / width, place % width};
  }
  // -1 outside the map.
  HOST_DEVICE int64_t index_of(int64_t image, int y, int x) const {
    return y < 0 || y >= height || x < 0 || x >= width ? -1 : (image * height + y) * width + x;
  }
};

// Square windows on a map: output pixel (y, x) has its corner at (y, x) * stride + offset.
struct Windows {
  MapSize in, out;
  int channels, size, stride, offset;

  // The input pixel at a place in an output pixel's window, or -1.
  HOST_DEVICE int64_t source(const MapSize::Pixel& p, int down, int across) const {
    return in.index_of(p.image, p.y * stride + offset + down, p.x * stride + offset + across);
  }
  // The output pixel whose window has an input pixel at that place, or -1.
  HOST_DEVICE int64_t target(const MapSize::Pixel& p, int down, int across) const {
    const int y = p.y - offset - down, x = p.x - offset - across;
    return y % stride != 0 || x % stride != 0 ? -1 : out.index_of(p.image, y / stride, x / stride);
  }
};

// The first of equal values wins, as in PyTorch.
template <class T>
struct MaxPool : Windows {
  const T* x;
  T* y;
  uint8_t* winners;

  Cost cost() const { return {1.0 * (stride * stride + 1) * sizeof(T) + 1}; }
  HOST_DEVICE void operator()(int64_t pixel, int c) const {
    const auto p = out[pixel];
    Best best{0, -1};
    for (int down = 0; down < size; ++down) {
      for (int across = 0; across < size; ++across) {
        const int64_t from = source(p, down, across);
        if (from < 0) continue;
        const float v = x[from * channels + c];
        if (best.col < 0 || v > best.value) best = {v, down * size + across};
      }
    }
    y[pixel * channels + c] = T(best.value), winners[pixel * channels + c] = static_cast<uint8_t>(best.col);
  }
};

// Each input pixel asks the windows that hold it, so that no two threads write to one place.
template <class T>
struct MaxPoolGrad : Windows {
  const T* dy;
  const uint8_t* winners;
  T* dx;

  Cost cost() const { return {sizeof(T) + (sizeof(T) + 1.0) / (stride * stride)}; }
  HOST_DEVICE void operator()(int64_t pixel, int c) const {
    const auto p = in[pixel];
    float sum = 0;
    for (int down = (p.y - offset) % stride; down < size; down += stride) {
      for (int across = (p.x - offset) % stride; across < size; across += stride) {
        const int64_t to = target(p, down, across);
        if (to >= 0 && winners[to * channels + c] == down * size + across) sum += dy[to * channels + c];
      }
    }
    dx[pixel * channels + c] = T(sum);
  }
};

// The pixels on each window's diagonal, one after another along the channels. A row is one of them.
template <class T>
struct Diagonals : Windows {
  const T* x;
  T* y;

  Cost cost() const { return {2 * sizeof(T)}; }
  HOST_DEVICE void operator()(int64_t row, int c) const {
    const int k = static_cast<int>(row % size);
    y[row * channels + c] = x[source(out[row / size], k, k) * channels + c];
  }
};

template <class T>
struct DiagonalsGrad : Windows {
  const T* dy;
  T* dx;

  Cost cost() const { return {2 * sizeof(T)}; }
  HOST_DEVICE void operator()(int64_t pixel, int c) const {
    float sum = 0;
    for (int k = 0; k < size; ++k) {
      if (const int64_t to = target(in[pixel], k, k); to >= 0) sum += dy[(to * size + k) * channels + c];
    }
    dx[pixel * channels + c] = T(sum);
  }
};

// Each square image by its own number of quarter turns, against the clock.
template <class T>
struct Turn {
  MapSize map;
  int channels;
  const int* turns;
  const T* x;
  T* y;

  Cost cost() const { return {2 * sizeof(T)}; }
  HOST_DEVICE void operator()(int64_t pixel, int c) const {
    auto p = map[pixel];
    for (int k = turns[p.image]; k > 0; --k) p = {p.image, p.x, map.width - 1 - p.y};
    y[pixel * channels + c] = x[map.index_of(p.image, p.y, p.x) * channels + c];
  }
};

}  // namespace conmatch
