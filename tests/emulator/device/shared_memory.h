// The running block's shared memory. It starts as NaN and ends within 128 bytes of a page that faults.
#pragma once

#include <cstddef>

namespace conmatch::emulator {

// Called around each block. Closing reports a write to the bytes between the end and the guard.
void open_shared_memory(size_t bytes);
void close_shared_memory();

std::byte* shared_base();

// Dies unless `address` is that of 16 aligned bytes of shared memory.
void check_shared_row(const void* address, const char* instruction);

bool near_shared_memory(const void* address);

}  // namespace conmatch::emulator
