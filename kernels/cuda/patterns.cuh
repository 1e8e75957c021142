// The patterns of ../patterns.h as kernels. All are bound by memory or, when small, by the launch.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/cuda/stream.cuh"
#include "kernels/teams.h"

namespace conmatch::cuda {

constexpr int kPatternThreads = 256;

template <class F>
struct Job {
  F f;
  int64_t rows;
  int cols;
};

// Enough blocks to fill the card; threads stride over the rest.
inline int blocks_for(const Stream& stream, int64_t threads) {
  return std::clamp(ceil_div(threads, kPatternThreads), 1, 8 * stream.sm_count());
}

template <class F>
__global__ void each_kernel(Job<F> job) {
  const int64_t stride = int64_t{gridDim.x} * kPatternThreads;
  for (int64_t i = blockIdx.x * kPatternThreads + threadIdx.x; i < job.rows; i += stride) job.f(i);
}

template <class F>
void for_each(Stream& stream, int64_t count, const F& f) {
  stream.launch(each_kernel<F>, blocks_for(stream, count), kPatternThreads, 0, {f, count, 1},
                cost_of(f, static_cast<double>(count)));
}

template <class F>
__global__ void cells_kernel(Job<F> job) {
  // One division a thread: after it, the stride is added to row and column with a carry.
  const int first = static_cast<int>(blockIdx.x * kPatternThreads + threadIdx.x);
  const int stride = static_cast<int>(gridDim.x * kPatternThreads);
  const int rows_on = stride / job.cols, cols_on = stride % job.cols;
  int col = first % job.cols;
  for (int64_t row = first / job.cols; row < job.rows; row += rows_on) {
    job.f(row, col);
    col += cols_on;
    if (col >= job.cols) col -= job.cols, ++row;
  }
}

template <class F>
void for_cells(Stream& stream, int64_t rows, int cols, const F& f) {
  stream.launch(cells_kernel<F>, blocks_for(stream, rows * cols), kPatternThreads, 0, {f, rows, cols},
                cost_of(f, static_cast<double>(rows) * cols));
}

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
__global__ void rows_kernel(Job<F> job) {
  const int index = static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y);
  if (index < job.rows) job.f(Row{index, job.cols, static_cast<int>(threadIdx.x)});
}

template <class F>
void for_rows(Stream& stream, int rows, int cols, const F& f) {
  constexpr int kRows = 4;
  stream.launch(rows_kernel<F>, ceil_div(rows, kRows), dim3(kWarp, kRows), 0, {f, rows, cols},
                cost_of(f, 1.0 * rows * cols));
}

// x runs along the columns. y splits the rows, among a block's threads and then among blocks.
template <class F>
__global__ void __launch_bounds__(1024) columns_kernel(Job<F> job) {
  const int col = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const int stride = static_cast<int>(gridDim.y * blockDim.y);
  TermsOf<F> totals{};
  const auto add = [&](const TermsOf<F>& terms) {
    for (size_t k = 0; k < totals.size(); ++k) totals[k] += terms[k];
  };
  if (col < job.cols) {
#pragma unroll 4
    for (int64_t row = blockIdx.y * blockDim.y + threadIdx.y; row < job.rows; row += stride) {
      add(job.f(row, col));
    }
  }
  auto* partial = shared_memory<TermsOf<F>>() + threadIdx.x;
  partial[threadIdx.y * blockDim.x] = totals;
  __syncthreads();
  if (threadIdx.y != 0 || col >= job.cols) return;
  for (unsigned y = 1; y < blockDim.y; ++y) add(partial[y * blockDim.x]);
  job.f.store(static_cast<int>(blockIdx.y) * job.cols + col, totals);
}

// The two halves of a sum that is too tall for one row of blocks.
template <class F>
struct ToPartials {
  F f;
  TermsOf<F>* partial;
  Cost cost() const { return cost_of(f, 1); }
  __device__ TermsOf<F> operator()(int64_t row, int col) const { return f(row, col); }
  __device__ void store(int at, const TermsOf<F>& totals) const { partial[at] = totals; }
};

template <class F>
struct FromPartials {
  F f;
  const TermsOf<F>* partial;
  int cols;
  Cost cost() const { return {sizeof(TermsOf<F>)}; }
  __device__ TermsOf<F> operator()(int64_t row, int col) const { return partial[row * cols + col]; }
  __device__ void store(int col, const TermsOf<F>& totals) const { f.store(col, totals); }
};

template <class F>
void launch_columns(Stream& stream, int64_t rows, int cols, int parts, const F& f) {
  const int down = std::clamp(ceil_div(rows, int64_t{16} * parts), 1, 32);
  const int across = kWarp * std::clamp(8 / down, 1, ceil_div(cols, kWarp));
  stream.launch(columns_kernel<F>, dim3(ceil_div(cols, across), parts), dim3(across, down),
                sizeof(TermsOf<F>) * across * down, {f, rows, cols},
                cost_of(f, static_cast<double>(rows) * cols));
}

template <class F>
void sum_columns(Stream& stream, int64_t rows, int cols, const F& f) {
  const int parts = std::min(ceil_div(rows, 2048), ceil_div(int64_t{2} * kWarp * stream.sm_count(), cols));
  if (parts <= 1) return launch_columns(stream, rows, cols, 1, f);
  const auto partial = stream.scratch<TermsOf<F>>(static_cast<size_t>(parts) * cols);
  launch_columns(stream, rows, cols, parts, ToPartials<F>{f, partial.get()});
  launch_columns(stream, parts, cols, 1, FromPartials<F>{f, partial.get(), cols});
}

// A block. A pass ends in a barrier, so the next one may read whatever it wrote.
struct Image {
  int index;
  int* counters;

  __device__ void pass(int count, const auto& body) const {
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kPatternThreads) body(i);
    __syncthreads();
  }
  __device__ void pass(int height, int width, const auto& body) const {
    pass(height * width, [&](int i) { body(i / width, i % width); });
  }
  // Integers, so the order does not matter.
  __device__ void add(int counter, int amount) const { atomicAdd(counters + counter, amount); }
};

template <class F>
__global__ void images_kernel(F f) {
  f(Image{static_cast<int>(blockIdx.x), shared_memory<int>()});
}

template <class F>
void for_images(Stream& stream, int count, const F& f) {
  stream.launch(images_kernel<F>, count, kPatternThreads, kImageCounters * sizeof(int), f, cost_of(f, count));
}

}  // namespace conmatch::cuda
