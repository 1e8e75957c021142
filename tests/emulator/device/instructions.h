// The PTX instructions that the project uses, as the PTX ISA manual defines them.
#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>

#include "tests/emulator/device/scheduler.h"

namespace conmatch::emulator {

// cp.async of 16 bytes, and cp.async.wait_all.
void cp_async(uint4* shared, const void* global, bool valid = true);
void cp_async_wait_all();

// ldmatrix.m8n8.x4.b16, without and with .trans.
uint4 ldmatrix(const uint4* row, Site site = Site::here());
uint4 ldmatrix_trans(const uint4* row, Site site = Site::here());

// mma.m16n8k16.row.col.f32.bf16.bf16.f32. Sums round as on a CPU, not as on a tensor core.
void mma(float (&d)[4], const uint4& a, uint32_t b0, uint32_t b1, Site site = Site::here());

// cvt.rn.bf16x2.f32.
uint32_t pack_bf16(float low, float high);

// shfl.sync.bfly and bar.warp.sync. The mask must name the whole warp.
uint32_t shuffle_xor(uint32_t mask, uint32_t value, int lane_mask, int width, Site site);
void sync_warp(uint32_t mask, Site site);

// Dies unless `address` is aligned and in device memory.
void check_global(const void* address, size_t alignment, const char* instruction);

}  // namespace conmatch::emulator
