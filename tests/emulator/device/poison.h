// Memory that holds no defined value is filled with set bits: NaN as a float and as a bf16, and -1 as an int.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace conmatch::emulator {

inline void poison(void* begin, size_t bytes) { std::memset(begin, 0xff, bytes); }

inline bool is_poison(const std::byte* begin, const std::byte* end) {
  return std::all_of(begin, end, [](std::byte value) { return value == std::byte{0xff}; });
}

}  // namespace conmatch::emulator
