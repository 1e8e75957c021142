// The runtime calls that describe and select a device.
#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "tests/emulator/device/limits.h"
#include "tests/emulator/runtime/errors.h"

using namespace conmatch::emulator;

namespace {

int selected = 0;

int device_count() {
  const char* value = std::getenv("CONMATCH_EMULATOR_DEVICES");
  return value != nullptr ? static_cast<int>(std::strtol(value, nullptr, 10)) : 1;
}

cudaError_t check_device(int device) {
  if (device >= 0 && device < device_count()) return cudaSuccess;
  return refuse(cudaErrorInvalidDevice, "invalid device ordinal");
}

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  if (device_count() < 1) return refuse(cudaErrorNoDevice, "no CUDA-capable device is detected");
  *count = device_count();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (const cudaError_t error = check_device(device)) return error;
  selected = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = selected;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (const cudaError_t error = check_device(device)) return error;
  cudaDeviceProp& card = *properties = {};
  std::string_view("CUDA emulator").copy(card.name, sizeof card.name - 1);
  card.major = 8;
  card.minor = 6;
  card.warpSize = kLanes;
  card.multiProcessorCount = kMultiprocessors;
  card.maxBlocksPerMultiProcessor = kBlocksPerMultiprocessor;
  card.maxThreadsPerBlock = kThreadsPerBlock;
  card.maxThreadsPerMultiProcessor = kThreadsPerMultiprocessor;
  std::copy_n(kLargestBlock, 3, card.maxThreadsDim);
  std::copy_n(kLargestGrid, 3, card.maxGridSize);
  card.regsPerBlock = card.regsPerMultiprocessor = 65536;
  card.sharedMemPerBlock = kSharedPerBlock;
  card.sharedMemPerBlockOptin = kSharedPerBlockOptIn;
  card.sharedMemPerMultiprocessor = kSharedPerMultiprocessor;
  card.reservedSharedMemPerBlock = kSharedReservedPerBlock;
  card.totalGlobalMem = kGlobalMemory;
  card.unifiedAddressing = 1;
  return cudaSuccess;
}
