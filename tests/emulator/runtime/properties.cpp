// The runtime calls that describe and select the one device.
#include <algorithm>
#include <string_view>

#include "tests/emulator/device/limits.h"
#include "tests/emulator/runtime/errors.h"

using namespace conmatch::emulator;

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : refuse(cudaErrorInvalidDevice, "invalid device ordinal");
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (const cudaError_t error = cudaSetDevice(device)) return error;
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
