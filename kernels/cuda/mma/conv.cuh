// The host side of the tensor-core convolution in kernel.cuh.
#pragma once

#include "kernels/cuda/mma/weights.cuh"

namespace conmatch::cuda {

enum class MmaTile {
  kNarrow,  // 32 channels a block; the two gradients in two kernels
  kWide,    // 64 channels a block
  kFused,   // both gradients in one kernel, for up to 64 output channels
};

class MmaConv {
 public:
  explicit MmaConv(Stream& stream) : stream_(stream), weights_(stream) {}

  static bool supports(const ConvForward& conv, MmaTile tile);
  static bool supports(const ConvBackward& conv, MmaTile tile);
  void run(const ConvForward& conv, MmaTile tile);
  void run(const ConvBackward& conv, MmaTile tile);

  mma_conv::PackedWeights& weights() { return weights_; }

 private:
  template <class Tiling, class Pass>
  void launch(const Pass& pass, const mma_conv::WeightView& weights, float* sums,
              const ConvBackward* gradients = nullptr);

  Stream& stream_;
  mma_conv::PackedWeights weights_;
  std::shared_ptr<void> tickets_;
};

}  // namespace conmatch::cuda
