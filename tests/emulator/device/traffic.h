// Counts bank conflicts and sectors, into the Counters of emulator.h.
#pragma once

#include <vector_types.h>

namespace conmatch::emulator {

// The 32 rows of one ldmatrix.x4.
void count_matrix_loads(const uint4* const* rows);
// Sixteen bytes of global memory, for the running thread.
void count_access(const void* address, bool writes);
// At the start of each launch.
void forget_sectors();

}  // namespace conmatch::emulator
