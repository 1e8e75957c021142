// A layer as the tensor-core kernels see it: `count` ungrouped layers side by side, each from `ins` channels
// to `outs`. Narrow groups are merged, with zeros between their weights, until they fill an n-slice. An
// image's channels are padded to a Vec8.
#pragma once

#include "kernels/cuda/fragments.cuh"

namespace conmatch::cuda {

struct MergedGroups {
  ConvShape s;
  int count = s.groups;
  int ins = 0;
  int outs = 0;

  explicit MergedGroups(const ConvShape& shape) : s(shape) {
    const auto is_whole = [&](int channels) {
      return channels / count >= kNSlice && channels / count % kVec == 0;
    };
    while (count > 1 && !(s.groups % count == 0 && is_whole(s.in) && is_whole(s.out))) --count;
    ins = std::max(s.in / count, kVec);
    outs = s.out / count;
  }

  // The channels of the input as the kernels read it.
  HOST_DEVICE int padded_in() const { return count * ins; }
  // The weights, with their zeros.
  int64_t weights() const { return int64_t{s.out} * ins * s.taps(); }

  // A weight's place in PyTorch's layout, or -1 for a zero. Both channels count from the layer's first.
  __device__ int place(int out, int in, int tap) const {
    const int each = s.in / s.groups;
    const int within = s.groups == 1 ? in : in - out / (s.out / s.groups) * each;
    return in_range(within, each) ? (out * each + within) * s.taps() + tap : -1;
  }
};

}  // namespace conmatch::cuda
