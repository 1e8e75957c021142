// What nvcc has built in and g++ lacks. cuda_runtime.h already makes __global__ and __device__ empty.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <utility>

#include "tests/emulator/device/instructions.h"
#include "tests/emulator/device/scheduler.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

#define __launch_bounds__(...)

// Here it would quietly declare a variable per thread.
#undef __shared__
#define __shared__ static_assert(false, "use shared_memory<T>(): the emulator has no static shared memory");

inline constexpr const uint3& threadIdx = conmatch::emulator::position.thread;
inline constexpr const uint3& blockIdx = conmatch::emulator::position.block;
inline constexpr const dim3& blockDim = conmatch::emulator::position.block_size;
inline constexpr const dim3& gridDim = conmatch::emulator::position.grid_size;

inline void __syncthreads(conmatch::emulator::Site site = conmatch::emulator::Site::here()) {
  conmatch::emulator::join_block(site);
}

inline void __syncwarp(unsigned mask = 0xffffffffU,
                       conmatch::emulator::Site site = conmatch::emulator::Site::here()) {
  conmatch::emulator::sync_warp(mask, site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = 32,
                  conmatch::emulator::Site site = conmatch::emulator::Site::here()) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<T>(conmatch::emulator::shuffle_xor(mask, bits, lane_mask, width, site));
}

// Reading lane `source` is the same as a butterfly whose mask differs from lane to lane.
template <class T>
T __shfl_sync(unsigned mask, T value, int source,
              conmatch::emulator::Site site = conmatch::emulator::Site::here()) {
  return __shfl_xor_sync(mask, value, conmatch::emulator::lane_id ^ source, 32, site);
}

// Only one thread runs at a time, and it is never interrupted.
inline int atomicAdd(int* address, int value) {
  return std::exchange(*address, static_cast<int>(static_cast<unsigned>(*address) + value));
}

inline int __clz(int value) { return std::countl_zero(static_cast<unsigned>(value)); }

template <class T>
T __ldg(const T* address) {
  conmatch::emulator::check_global(address, alignof(T), "__ldg");
  return *address;
}

// NOLINTEND(bugprone-reserved-identifier)
