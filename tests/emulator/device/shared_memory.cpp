#include "tests/emulator/device/shared_memory.h"

#include <cstdint>
#include <cstdlib>

#include "tests/emulator/device/limits.h"
#include "tests/emulator/device/pages.h"
#include "tests/emulator/device/poison.h"

namespace conmatch::emulator {
namespace {

constexpr size_t kSharedAlignment = 128;  // as kernels/cuda/ptx.cuh declares it
constexpr size_t kMargin = 256;           // poisoned below the base, where there is no guard

std::byte* guard = nullptr;
std::byte* base = nullptr;
size_t size = 0;

intptr_t offset_of(const void* address) {
  return reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(base);
}

}  // namespace

void open_shared_memory(size_t bytes) {
  if (guard == nullptr) guard = map_between_guards(kSharedPerBlockOptIn + kMargin);
  size = bytes;
  base = guard - round_up(bytes, kSharedAlignment);
  poison(base - kMargin, guard - base + kMargin);
}

void close_shared_memory() {
  if (size > 0 && !(is_poison(base - kMargin, base) && is_poison(base + size, guard))) {
    die("a thread wrote just outside the block's %zu bytes of shared memory", size);
  }
}

std::byte* shared_base() { return base; }

void check_shared_row(const void* address, const char* instruction) {
  const intptr_t offset = offset_of(address);
  if (offset < 0 || static_cast<size_t>(offset) + 16 > size) {
    die("%s at offset %td is outside the block's %zu bytes of shared memory", instruction, offset, size);
  }
  if (offset % 16 != 0) die("%s at offset %td of shared memory is misaligned", instruction, offset);
}

bool near_shared_memory(const void* address) {
  return static_cast<size_t>(std::abs(offset_of(address))) < 3 * kSharedPerBlockOptIn;
}

}  // namespace conmatch::emulator
