// The patterns of ../patterns.h as kernels: for_rows and for_images here, and the others in the two files below.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/cuda/cells.cuh"
#include "kernels/cuda/columns.cuh"
#include "kernels/teams.h"

namespace conmatch::cuda {

// A warp. Every lane gets the result of a sum or a search.
struct Row {
  int index, cols, lane;

  __device__ bool leads() const { return lane == 0; }
  __device__ void each(const auto& body) const {
    for (int col = lane; col < cols; col += kWarp) body(col);
  }
  __device__ float sum(const auto& term) const {
    float total = 0;
    each([&](int col) { total += term(col); });
    for (int span = kWarp / 2; span > 0; span /= 2) total += __shfl_xor_sync(~0U, total, span);
    return total;
  }
  __device__ Best best(const auto& value) const {
    Best best{value(0), 0};
    each([&](int col) {
      if (const float v = value(col); v > best.value) best = {v, col};
    });
    for (int span = kWarp / 2; span > 0; span /= 2) {
      const Best other{__shfl_xor_sync(~0U, best.value, span), __shfl_xor_sync(~0U, best.col, span)};
      if (other.value > best.value || (other.value == best.value && other.col < best.col)) best = other;
    }
    return best;
  }
};

template <class F>
__global__ void rows_kernel(const Problem<F> p) {
  const int index = static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y);
  if (index < p.rows) p.f(Row{index, p.cols, static_cast<int>(threadIdx.x)});
}

template <class F>
void for_rows(Stream& stream, int rows, int cols, const F& f) {
  constexpr int kRows = 4;
  stream.launch(rows_kernel<F>, ceil_div(rows, kRows), dim3(kWarp, kRows), 0, {f, rows, cols},
                cost_of(f, 1.0 * rows * cols));
}

// A block. A pass ends in a barrier, so the next one may read whatever it wrote.
struct Image {
  int index;
  int* counters;

  __device__ void pass(int count, const auto& body) const {
    for (int i = static_cast<int>(threadIdx.x); i < count; i += static_cast<int>(blockDim.x)) body(i);
    __syncthreads();
  }
  __device__ void pass(int height, int width, const auto& body) const {
    pass(height * width, [&](int i) { body(i / width, i % width); });
  }
  // Integers, so the order does not matter.
  __device__ void add(int counter, int amount) const { atomicAdd(counters + counter, amount); }
};

constexpr int kMaxImageThreads = 1024;

template <class F>
__global__ void __launch_bounds__(kMaxImageThreads) images_kernel(F f) {
  f(Image{static_cast<int>(blockIdx.x), shared_memory<int>()});
}

template <class F>
void for_images(Stream& stream, int count, const F& f) {
  // The fewer images a multiprocessor has, the more threads each of them gets.
  const int images_per_sm = std::bit_ceil<unsigned>(ceil_div(count, stream.sm_count()));
  const int threads = std::max(kMaxImageThreads / images_per_sm, kPatternThreads);
  stream.launch(images_kernel<F>, count, threads, kImageCounters * sizeof(int), f, cost_of(f, count));
}

}  // namespace conmatch::cuda
