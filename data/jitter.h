// The view that contrastive methods learn from (kernels/functors/jitter.h).
#pragma once

#include "engine/tensor.h"
#include "kernels/functors/jitter.h"

namespace conmatch {

// uint8 images, each changed by its row of `jitters`: uint8 [rows, sizeof(Jitter)].
Tensor apply_jitter(const Tensor& images, const Tensor& jitters);
// With changes drawn for each image.
Tensor crop_and_jitter(const Tensor& images, bool flip, RandomKey key, const Tensor& step);

}  // namespace conmatch
