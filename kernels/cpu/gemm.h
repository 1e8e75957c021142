// The one hot loop of the CPU back end: a matrix product whose left factor is read in place,
//
//   C[r, n] = sum over k of a[rows[r] + terms[k]] * B[k, n].
//
// With pixels as rows and (tap, channel) as terms it is a convolution; with the two exchanged, its weight
// gradient. A tile is 6 rows by 2 vectors (4 with AVX-512), held in registers: 12 multiply-adds per 8 loads.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/cpu/simd.h"

namespace conmatch::cpu {

constexpr int kTileRows = 6;

// B is stored as panels of a tile's width, each [depth, width], with columns padded to a multiple of 16.
struct Panels {
  int cols, width;

  Panels(InstructionSet set, int columns) : cols(16 * ceil_div(columns, 16)) {
    const int widest = set == InstructionSet::kAvx512 ? 64 : set == InstructionSet::kAvx2 ? 16 : 8;
    width = std::min(widest, cols & -cols);
  }
  // Where B[k, col] is. The width is a power of two.
  size_t at(size_t depth, size_t k, int col) const {
    return (col & -width) * depth + k * width + (col & (width - 1));
  }
};

struct Product {
  const float* a;
  std::span<const int> rows, terms;
  const float* b;
  Panels panels;
  float* c;  // [rows, panels.cols]
  bool accumulate;
};

template <class V, int kVectors>
void multiply_tile(const Product& p, int first_row, std::span<const int> terms, const float* b, float* c,
                   bool accumulate) {
  constexpr int kLanes = kLanesOf<V>;
  const int height = std::min<int>(kTileRows, static_cast<int>(p.rows.size()) - first_row);
  const float* a[kTileRows];  // a short last tile repeats its last row
  for (int r = 0; r < kTileRows; ++r) a[r] = p.a + p.rows[first_row + std::min(r, height - 1)];

  V sums[kTileRows][kVectors] = {};
#pragma GCC unroll 2
  for (const int term : terms) {
    V weights[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v, b += kLanes) weights[v] = load<V>(b);
#pragma GCC unroll 6
    for (int r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] += a[r][term] * weights[v];
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kTileRows; ++r) {
    if (r == height) break;
    float* to = c + static_cast<size_t>(first_row + r) * p.panels.cols;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v, to += kLanes)
      store(to, accumulate ? load<V>(to) + sums[r][v] : sums[r][v]);
  }
}

template <class V, int kVectors = (kLanesOf<V> == 16 ? 4 : 2)>
void multiply(const Product& p) {
  constexpr int kWidth = kVectors * kLanesOf<V>;
  if constexpr (kWidth > 16) {
    if (p.panels.width < kWidth) return multiply<V, kVectors / 2>(p);
  }
  // So many terms at a time keep their part of a panel in the first-level cache while all rows pass by.
  constexpr size_t kDepth = size_t{288} * 16 / std::max(kWidth, 16);
  const size_t depth = p.terms.size();
  for (int col = 0; col < p.panels.cols; col += kWidth) {
    for (size_t k = 0; k == 0 || k < depth; k += kDepth) {
      for (int row = 0; row < static_cast<int>(p.rows.size()); row += kTileRows) {
        multiply_tile<V, kVectors>(p, row, p.terms.subspan(k, std::min(kDepth, depth - k)),
                                   p.b + p.panels.at(depth, k, col), p.c + col, p.accumulate || k > 0);
      }
    }
  }
}

}  // namespace conmatch::cpu
