// The patterns of ../patterns.h as kernels: for_images here, and the others in the files below.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/cuda/cells.cuh"
#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/small_ops.cuh"

namespace conmatch::cuda {

template <class F>
void for_each(Stream& stream, int64_t count, const F& f) {
  if (!enqueue_if_small(stream, count, f, cost_of(f, static_cast<double>(count))))
    launch_each(stream, count, f);
}

template <class F>
void for_rows(Stream& stream, int rows, int cols, const F& f) {
  if (rows != 1 || !enqueue_if_small(stream, cols, f, cost_of(f, cols))) launch_rows(stream, rows, cols, f);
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
  const int images_per_sm = static_cast<int>(std::bit_ceil<unsigned>(ceil_div(count, stream.sm_count())));
  const int threads = std::max(kMaxImageThreads / images_per_sm, kPatternThreads);
  stream.launch(images_kernel<F>, count, threads, kImageCounters * sizeof(int), f, cost_of(f, count));
}

}  // namespace conmatch::cuda
