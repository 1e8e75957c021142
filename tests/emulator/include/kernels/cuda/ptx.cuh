// Takes the place of kernels/cuda/ptx.cuh, which documents these functions, and adds what nvcc has built in.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>
#include <typeinfo>

#include "tests/emulator/device/builtins.h"
#include "tests/emulator/device/instructions.h"
#include "tests/emulator/device/shared_memory.h"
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

using emulator::copy_async;
using emulator::load_matrices;
using emulator::load_matrices_transposed;
using emulator::mma;
using emulator::pack_bf16;
using emulator::wait_for_copies;

}  // namespace conmatch::cuda
