// The runtime calls that allocate, copy and fill.
#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "kernels/error.h"
#include "tests/emulator/device/global_memory.h"
#include "tests/emulator/device/limits.h"
#include "tests/emulator/device/poison.h"
#include "tests/emulator/runtime/errors.h"
#include "tests/emulator/runtime/machine.h"
#include "tests/emulator/runtime/streams.h"

using conmatch::text;
using namespace conmatch::emulator;

namespace {

using Bytes = std::vector<std::byte>;

// Page-locked host memory, by address.
std::map<const std::byte*, Bytes>& pinned() {
  static auto& pinned = *new std::map<const std::byte*, Bytes>;
  return pinned;
}

// How many page-locked bytes start at this address.
size_t pinned_bytes_from(const void* address) {
  const auto* first = static_cast<const std::byte*>(address);
  auto found = pinned().upper_bound(first);
  if (found == pinned().begin()) return 0;
  --found;
  const auto offset = static_cast<size_t>(first - found->first);
  return offset < found->second.size() ? found->second.size() - offset : 0;
}

cudaError_t check_buffer(const void* begin, size_t bytes, bool on_device) {
  if (on_device) {
    if (is_allocated(begin, bytes)) return cudaSuccess;
    return refuse(cudaErrorInvalidValue, text("no device allocation holds ", bytes, " bytes at ", begin));
  }
  if (begin == nullptr || in_device_range(begin)) {
    return refuse(cudaErrorInvalidValue, text(begin, " is not host memory"));
  }
  const size_t room = pinned_bytes_from(begin);
  if (room == 0 || bytes <= room) return cudaSuccess;
  return refuse(cudaErrorInvalidValue, text(bytes, " bytes overrun the page-locked memory at ", begin));
}

size_t free_bytes() {
  const size_t others = static_cast<size_t>(machine_setting("CONMATCH_EMULATOR_USED_MIB", 0)) << 20;
  return device_bytes_left() - std::min(others, device_bytes_left());
}

bool overlap(const void* first, const void* second, size_t bytes) {
  const auto distance = static_cast<const std::byte*>(first) - static_cast<const std::byte*>(second);
  return static_cast<size_t>(std::abs(distance)) < bytes;
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  if (const cudaError_t error = forbid_during_capture("cudaMalloc")) return error;
  *pointer = bytes > 0 && bytes <= free_bytes() ? allocate_device(bytes) : nullptr;
  return bytes == 0 || *pointer != nullptr ? cudaSuccess : refuse(cudaErrorMemoryAllocation, "out of memory");
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_bytes();
  *total = kGlobalMemory;
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  if (const cudaError_t error = forbid_during_capture("cudaFree")) return error;
  if (pointer == nullptr) return cudaSuccess;
  finish_all_streams();
  if (free_device(pointer)) return cudaSuccess;
  return refuse(cudaErrorInvalidValue, text("no device allocation starts at ", pointer));
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  if (const cudaError_t error = forbid_during_capture("cudaMallocHost")) return error;
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  Bytes memory(bytes);
  std::byte* begin = memory.data();
  poison(begin, bytes);
  pinned()[begin] = std::move(memory);
  *pointer = begin;
  return cudaSuccess;
}

// cuda_runtime.h turns cudaMallocHost of a typed pointer into this.
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return cudaMallocHost(pointer, bytes);
}

cudaError_t cudaFreeHost(void* pointer) {
  if (const cudaError_t error = forbid_during_capture("cudaFreeHost")) return error;
  if (pointer == nullptr) return cudaSuccess;
  finish_all_streams();
  if (pinned().erase(static_cast<std::byte*>(pointer)) == 1) return cudaSuccess;
  return refuse(cudaErrorInvalidValue, text("no page-locked allocation starts at ", pointer));
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool upload = kind == cudaMemcpyHostToDevice, download = kind == cudaMemcpyDeviceToHost;
  if (!upload && !download && kind != cudaMemcpyDeviceToDevice) {
    return refuse(cudaErrorInvalidMemcpyDirection, "only explicit copies to or from the device are emulated");
  }
  if (bytes == 0) return cudaSuccess;
  if (const cudaError_t error = check_buffer(target, bytes, !download)) return error;
  if (const cudaError_t error = check_buffer(source, bytes, !upload)) return error;
  if (overlap(target, source, bytes)) return refuse(cudaErrorInvalidValue, "the copy overlaps itself");

  const auto copy = [=] { std::memcpy(target, source, bytes); };
  const bool pageable = (upload || download) && pinned_bytes_from(upload ? source : target) == 0;
  if (!pageable) return enqueue(stream, copy);

  // A copy with pageable memory involves the host at the time of the call, which a graph cannot replay.
  if (is_capturing(stream)) return forbid_during_capture("a copy with pageable host memory");
  if (download) {
    const cudaError_t error = enqueue(stream, copy);
    return error != cudaSuccess ? error : cudaStreamSynchronize(stream);
  }
  const auto* first = static_cast<const std::byte*>(source);
  return enqueue(stream,
                 [=, staged = Bytes(first, first + bytes)] { std::memcpy(target, staged.data(), bytes); });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  if (const cudaError_t error = check_buffer(target, bytes, true)) return error;
  return enqueue(stream, [=] { std::memset(target, value, bytes); });
}
