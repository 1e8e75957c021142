// Memory straight from the operating system, for whatever has to end at a page that faults.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>

#include "tests/emulator/device/faults.h"

namespace conmatch::emulator {

constexpr size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

inline size_t page_size() { return static_cast<size_t>(getpagesize()); }

// Maps at least `bytes` between two guards, for the life of the process, and returns the *end*.
inline std::byte* map_between_guards(size_t bytes) {
  constexpr size_t kGuard = size_t{1} << 18;  // wide, so that a large stride does not step over it
  bytes = round_up(bytes, page_size());
  void* range = mmap(nullptr, bytes + 2 * kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) die("cannot map %zu bytes", bytes);
  std::byte* begin = static_cast<std::byte*>(range) + kGuard;
  if (mprotect(begin, bytes, PROT_READ | PROT_WRITE) != 0) die("cannot open %zu bytes", bytes);
  return begin + bytes;
}

}  // namespace conmatch::emulator
