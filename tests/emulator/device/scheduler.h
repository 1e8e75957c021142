// Runs a grid on the calling thread: one block at a time, and each warp until it blocks.
#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace conmatch::emulator {

using Invoker = void (*)(const void* function, const void* params);

struct Launch {
  const char* name;
  Invoker invoke;
  const void* function;
  std::vector<uint4> params;
  dim3 grid, block;
  size_t shared_bytes;
};

void run_grid(const Launch& launch);

// Null between kernels.
const char* running_kernel();

// The rest is for the running thread.

struct Position {
  uint3 thread, block;
  dim3 block_size, grid_size;
};
inline Position position{};
inline int lane_id = 0;

// A place in a kernel's source. As a default argument, `here()` is the place of the call.
struct Site {
  const char* file;
  int line;

  static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

struct WarpInstruction {
  const char* name;
  bool aligned;                     // PTX's .aligned: all 32 lanes must execute this very instruction
  void (*execute)(uint32_t lanes);  // runs once per warp, given the mask of lanes that have not exited
};

// Returns once every lane has arrived and the instruction has been executed.
void join_warp(const WarpInstruction& instruction, Site site);

// Returns once every thread of the block has arrived or exited.
void join_block(Site site);

// bar.sync if it `waits`, and otherwise bar.arrive.
struct NamedBarrier {
  int id;
  int threads;
  bool waits;

  bool operator==(const NamedBarrier&) const = default;
};
void join_named_barrier(const NamedBarrier& barrier, Site site);

struct PendingCopy {
  uint4* target;
  const void* source;  // null for zeros
};
std::vector<PendingCopy>& pending_copies();

}  // namespace conmatch::emulator
