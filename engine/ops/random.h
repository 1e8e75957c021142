// Random ops. Each is a function of its key, the step counter and a row's place in the global batch.
#pragma once

#include "engine/ops.h"
#include "kernels/philox.h"

namespace conmatch {

// On fp32 or bf16.
Tensor dropout(const Tensor& x, float rate, RandomKey key, const Tensor& step);
Tensor add_noise(const Tensor& x, float deviation, RandomKey key, const Tensor& step);

Tensor random_normal(const Shape& shape, RandomKey key, const Tensor& step);
// In [0, 1) -> [rows]
Tensor random_uniform(int rows, RandomKey key, const Tensor& step);
// Below `count` -> int32 [rows]
Tensor random_integers(int rows, int count, RandomKey key, const Tensor& step);
// This rank's part of a permutation of the global batch -> int32 [rows]
Tensor random_permutation(int rows, RandomKey key, const Tensor& step);
// From Beta(alpha, alpha), the same on all ranks -> [1]
constexpr double kLargestBetaAlpha = 4;  // one try in 70 is accepted there
Tensor random_beta(double alpha, RandomKey key, const Tensor& step);

}  // namespace conmatch
