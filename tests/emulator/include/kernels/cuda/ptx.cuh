// Takes the place of kernels/cuda/ptx.cuh, which documents these functions, and adds what nvcc has built in.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>
#include <typeinfo>

#include "tests/emulator/device/builtins.h"
#include "tests/emulator/device/faults.h"
#include "tests/emulator/device/instructions.h"
#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/device/traffic.h"
#include "tests/emulator/runtime/kernels.h"

namespace conmatch::cuda {

// cudaLaunchKernel sees only untyped pointers, so this is where the emulator learns how to call a kernel.
template <class Params>
const void* entry_point(void (*kernel)(Params)) {
  static_assert(std::is_trivially_copyable_v<Params>, "parameters reach the device as bytes");
  static_assert(sizeof(Params) <= 4096 && alignof(Params) <= 16);
  const auto* entry = reinterpret_cast<const void*>(kernel);
  const auto invoke = [](const void* function, const void* params) {
    reinterpret_cast<void (*)(Params)>(const_cast<void*>(function))(*static_cast<const Params*>(params));
  };
  emulator::register_kernel(entry, invoke, sizeof(Params), typeid(Params));
  return entry;
}

template <class T>
T* shared_memory() {
  return reinterpret_cast<T*>(emulator::shared_base());
}

inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(static_cast<const std::byte*>(pointer) - emulator::shared_base());
}

inline unsigned fresh_lane_id() { return emulator::lane_id; }

inline void named_barrier_sync(int id, int threads, emulator::Site site = emulator::Site::here()) {
  emulator::join_named_barrier({id, threads, true}, site);
}

inline void named_barrier_arrive(int id, int threads, emulator::Site site = emulator::Site::here()) {
  emulator::join_named_barrier({id, threads, false}, site);
}

inline uint4 load_global_or_zeros(const void* from, bool valid) {
  if (!valid) return {};
  emulator::count_access(from, false);
  return __ldg(static_cast<const uint4*>(from));
}

inline void prefetch(const void* global) { emulator::check_global(global, 1, "prefetch"); }

inline void store_global(void* to, const uint4& value) {
  emulator::check_global(to, sizeof value, "st.global");
  emulator::count_access(to, true);
  *static_cast<uint4*>(to) = value;
}

using emulator::cp_async;
using emulator::cp_async_wait_all;
using emulator::ldmatrix;
using emulator::ldmatrix_trans;
using emulator::mma;
using emulator::pack_bf16;

}  // namespace conmatch::cuda
