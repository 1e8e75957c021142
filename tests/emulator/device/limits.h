// The emulated GPU. Its shared memory is at most an H100's, and depends on the capability
// (runtime/machine.h).
#pragma once

#include <cstddef>

namespace conmatch::emulator {

constexpr int kLanes = 32;
constexpr int kThreadsPerBlock = 1024;
constexpr int kThreadsPerMultiprocessor = 1536;
constexpr int kLargestBlock[3] = {1024, 1024, 64};
constexpr int kLargestGrid[3] = {0x7fffffff, 65535, 65535};

constexpr size_t kKiB = 1024;
constexpr size_t kSharedPerBlock = 48 * kKiB;
constexpr size_t kSharedPerBlockOptIn = 227 * kKiB;
constexpr size_t kSharedReservedPerBlock = kKiB;
constexpr size_t kGlobalMemory = size_t{8} << 30;

// Few, so that persistent kernels loop even over small inputs.
constexpr int kMultiprocessors = 2;
constexpr int kBlocksPerMultiprocessor = 2;

}  // namespace conmatch::emulator
