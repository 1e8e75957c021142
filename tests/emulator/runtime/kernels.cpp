// The runtime calls that configure and launch kernels, within the limits of a real GPU.
#include "tests/emulator/runtime/kernels.h"

#include <algorithm>
#include <boost/core/demangle.hpp>
#include <cstring>
#include <string>
#include <unordered_map>

#include "kernels/error.h"
#include "tests/emulator/device/limits.h"
#include "tests/emulator/device/pages.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/runtime/errors.h"
#include "tests/emulator/runtime/machine.h"
#include "tests/emulator/runtime/streams.h"

namespace conmatch::emulator {
namespace {

struct Kernel {
  std::string name;
  Invoker invoke;
  size_t params_bytes;
  size_t shared_limit = kSharedPerBlock;
};

std::unordered_map<const void*, Kernel>& kernels() {
  static auto& kernels = *new std::unordered_map<const void*, Kernel>;
  return kernels;
}

Kernel* find_kernel(const void* function) {
  const auto found = kernels().find(function);
  return found != kernels().end() ? &found->second : nullptr;
}

cudaError_t unknown_kernel() {
  return refuse(cudaErrorInvalidDeviceFunction, "invalid device function: it did not come from entry_point");
}

bool fits(dim3 size, const int (&largest)[3]) {
  const auto within = [](int64_t extent, int64_t limit) { return extent >= 1 && extent <= limit; };
  return within(size.x, largest[0]) && within(size.y, largest[1]) && within(size.z, largest[2]);
}

std::string describe(dim3 size) { return text(size.x, 'x', size.y, 'x', size.z); }

}  // namespace

void register_kernel(const void* function, Invoker invoke, size_t params_bytes,
                     const std::type_info& params) {
  if (kernels().contains(function)) return;
  kernels()[function] = {boost::core::demangle(params.name()), invoke, params_bytes};
}

}  // namespace conmatch::emulator

using conmatch::text;
using namespace conmatch::emulator;

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  Kernel* kernel = find_kernel(function);
  if (kernel == nullptr) return unknown_kernel();
  if (const cudaError_t error = injected_error("cudaFuncSetAttribute")) return error;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
    return refuse(cudaErrorInvalidValue, "the only emulated attribute is the size of dynamic shared memory");
  }
  if (value < 0 || static_cast<size_t>(value) > max_shared_bytes()) {
    return refuse(cudaErrorInvalidValue, text("a block cannot have ", value, " bytes of shared memory"));
  }
  kernel->shared_limit = value;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                                          size_t shared_bytes) {
  const Kernel* kernel = find_kernel(function);
  if (kernel == nullptr) return unknown_kernel();
  if (threads < 1) return refuse(cudaErrorInvalidValue, "a block needs at least one thread");
  *blocks = 0;
  if (threads > kThreadsPerBlock || shared_bytes > kernel->shared_limit) return cudaSuccess;
  const size_t by_threads = kThreadsPerMultiprocessor / round_up(threads, kLanes);
  const size_t by_memory =
      (max_shared_bytes() + kSharedReservedPerBlock) / (shared_bytes + kSharedReservedPerBlock);
  *blocks = std::min(kBlocksPerMultiprocessor, static_cast<int>(std::min(by_threads, by_memory)));
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const Kernel* kernel = find_kernel(function);
  if (kernel == nullptr) return unknown_kernel();
  if (!fits(grid, kLargestGrid) || !fits(block, kLargestBlock) ||
      block.x * block.y * block.z > kThreadsPerBlock) {
    return refuse(cudaErrorInvalidConfiguration,
                  text("invalid configuration: ", describe(grid), " blocks of ", describe(block),
                       " threads for ", kernel->name));
  }
  if (shared_bytes > kernel->shared_limit) {
    return refuse(cudaErrorInvalidValue, text(shared_bytes, " bytes of shared memory exceed the limit of ",
                                              kernel->shared_limit, " for ", kernel->name));
  }

  std::vector<uint4> params(round_up(kernel->params_bytes, sizeof(uint4)) / sizeof(uint4));
  std::memcpy(params.data(), arguments[0], kernel->params_bytes);
  Launch launch{kernel->name.c_str(), kernel->invoke, function, std::move(params), grid, block, shared_bytes};
  ++counters().launches;
  return enqueue(stream, [launch = std::move(launch)] { run_grid(launch); });
}
