// The pieces that the tensor-core convolution works in, and how they get into shared memory.
//
//   patch   8x8 pixels of one image: a warp's share of the result
//   window  the pixels that a patch reads: 10x10 for a 3x3 kernel, 17x17 at stride 2
//   octet   8 channels of one pixel in bf16: 16 bytes, the unit of every memory access
//   chunk   2 octets: the depth of one mma instruction
//   group   4 octets of the result: one for each lane of a quad
//
// Shared memory holds a plane of pixels for each octet. Eight pixels in a row are then 128 contiguous bytes,
// which `ldmatrix` reads without a bank conflict wherever they start, so a tap is only an offset.
#pragma once

#include <cmath>

#include "kernels/conv.h"
#include "kernels/cuda/stream.cuh"

namespace conmatch::cuda::mma_conv {

constexpr int kPatch = 8, kOctet = 8, kChunk = 16, kGroup = 32;
constexpr int kPatchWarps = 4;  // a block works on this many patches at a time: a set

// An octet in registers, in fp32.
struct Octet {
  float v[kOctet];

  __device__ static Octet from(const uint4& packed) {
    const uint32_t words[] = {packed.x, packed.y, packed.z, packed.w};
    return map([&](int i) {
      return same_bits<float>(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000U);
    });
  }
  __device__ static Octet from(const float* coefficients) {
    const uint4 low = load_global(coefficients), high = load_global(coefficients + 4);
    const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    return map([&](int i) { return same_bits<float>(words[i]); });
  }
  __device__ static Octet map(const auto& value) {
    Octet octet;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) octet.v[i] = value(i);
    return octet;
  }

  __device__ float operator[](int i) const { return v[i]; }
  __device__ uint4 packed() const {
    return {pack_bf16(v[0], v[1]), pack_bf16(v[2], v[3]), pack_bf16(v[4], v[5]), pack_bf16(v[6], v[7])};
  }
};

// The top left pixel of a patch. The last set may run past the batch.
struct Corner {
  int image, y, x;
};

// The size of an NHWC tensor of fewer than 2^31 elements.
struct Extent {
  int batch, height, width, channels;

  double bytes() const { return 1.0 * batch * height * width * channels * sizeof(Bf16); }

  // Where a pixel starts, or -1 if there is none.
  __device__ int offset(int image, int y, int x) const {
    const bool inside = image < batch && y >= 0 && y < height && x >= 0 && x < width;
    return inside ? ((image * height + y) * width + x) * channels : -1;
  }

  HOST_DEVICE int patches_down() const { return (height + kPatch - 1) / kPatch; }
  HOST_DEVICE int patches_across() const { return (width + kPatch - 1) / kPatch; }
  HOST_DEVICE int sets() const {
    return (batch * patches_down() * patches_across() + kPatchWarps - 1) / kPatchWarps;
  }
  __device__ Corner corner(int set, int warp) const {
    const int patch = set * kPatchWarps + warp, line = patch / patches_across();
    return {line / patches_down(), line % patches_down() * kPatch, patch % patches_across() * kPatch};
  }
};

// BN and leaky ReLU for one octet of channels.
struct Activator {
  Octet scale, shift;
  float slope;

  __device__ Activator(const Activation& pre, int channels, int first)
      : scale(Octet::from(pre.affine + first)),
        shift(Octet::from(pre.affine + channels + first)),
        slope(pre.slope) {}

  __device__ uint4 operator()(const uint4& raw) const {
    const Octet x = Octet::from(raw);
    return Octet::map([&](int i) {
             const float v = x[i] * scale[i] + shift[i];
             return fmaxf(v, v * slope);
           })
        .packed();
  }
};

// One chunk of a window in shared memory, in units of an octet.
template <int kKernelSize, int kStride>
struct Window {
  static constexpr int kKernel = kKernelSize, kPad = kKernel / 2, kTaps = kKernel * kKernel;
  static constexpr int kStep =
      kKernel == 1 ? 1 : kStride;  // a 1x1 kernel loads only the pixels that it reads
  static constexpr int kSide = (kPatch - 1) * kStep + kKernel, kPixels = kSide * kSide;
  // Neighbouring lanes write the two planes, which must therefore start half the banks apart.
  static constexpr int kPlane = (kPixels + 3) / 8 * 8 + 4, kSize = 2 * kPlane;

  // At stride 2 a row holds its even columns and then its odd ones, so that a tap's pixels stay neighbours.
  static constexpr int kEven = (kSide + 1) / 2;
  HOST_DEVICE static constexpr int place_of(int col) { return kStep == 1 ? col : col % 2 * kEven + col / 2; }
  HOST_DEVICE static constexpr int col_at(int place) {
    return kStep == 1 ? place : place < kEven ? 2 * place : 2 * (place - kEven) + 1;
  }
};

// A lane's share of a window: every 16th pixel of one plane. It copies them in, and later rewrites them in
// place, so no other lane is involved until the block meets.
template <class W>
struct Share {
  static constexpr int kCount = (W::kPixels + 15) / 16;
  int octet, first_pixel;
  int offsets[kCount];  // in the source tensor; -1 for padding

  __device__ explicit Share(int lane) : octet(lane % 2), first_pixel(lane / 2) {}

  // Calls body(place in the window, row, col, offset) for each of the lane's pixels.
  __device__ void each(const auto& body) {
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const int pixel = first_pixel + 16 * j;
      if (16 * j + 16 <= W::kPixels || pixel < W::kPixels) {
        body(octet * W::kPlane + pixel, pixel / W::kSide, W::col_at(pixel % W::kSide), offsets[j]);
      }
    }
  }

  // Starts copying the lane's octet, from channel `first` on. What the tensor lacks becomes zeros.
  __device__ void fetch(uint4* window, const Bf16* tensor, int first, int channels) {
    each([&](int place, int, int, int offset) {
      const bool present = offset >= 0 && first < channels;
      cp_async(window + place, tensor + (present ? offset + first : 0), present);
    });
  }
};

}  // namespace conmatch::cuda::mma_conv
