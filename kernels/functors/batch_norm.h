// Batch norm, reduced to what is left once convolutions take the sums and apply the result: a scale and a
// shift for each channel. Double precision costs nothing here, and spares E[x^2] - E[x]^2 a rounding.
#pragma once

#include <cmath>

#include "kernels/schedule.h"

namespace conmatch {

struct Moments {
  double mean, variance;
};

// The statistics in force: those of the batch if its sums are given, and otherwise the running ones.
struct Statistics {
  const float* sums;  // [2, channels], or null
  double count;
  float* running_mean;
  float* running_variance;
  int channels;

  HOST_DEVICE Moments operator[](int64_t c) const {
    if (sums == nullptr) return {running_mean[c], running_variance[c]};
    const double mean = sums[c] / count, variance = sums[channels + c] / count - mean * mean;
    return {mean, variance < 0 ? 0 : variance};
  }
};

struct BatchNormAffine {
  Statistics statistics;
  const float* gamma;  // null only subtracts the mean
  const float* beta;
  float epsilon;
  const int* step;  // null leaves the running statistics alone
  Schedule momentum;
  float* affine;

  HOST_DEVICE void operator()(int64_t c) const {
    const Statistics& s = statistics;
    const Moments batch = s[c];
    const double scale = gamma != nullptr ? gamma[c] / sqrt(batch.variance + epsilon) : 1;
    affine[c] = static_cast<float>(scale);
    affine[s.channels + c] = static_cast<float>(beta[c] - batch.mean * scale);
    if (step == nullptr) return;
    const double m = momentum(*step), unbiased = batch.variance * s.count / fmax(s.count - 1, 1.0);
    s.running_mean[c] = static_cast<float>((1 - m) * s.running_mean[c] + m * batch.mean);
    s.running_variance[c] = static_cast<float>((1 - m) * s.running_variance[c] + m * unbiased);
  }
};

struct BatchNormAffineGrad {
  Statistics statistics;
  const float* gamma;
  float epsilon;
  const float* d_affine;
  float* d_sums;  // each of the three may be null
  float* d_gamma;
  float* d_beta;

  HOST_DEVICE void operator()(int64_t c) const {
    const Statistics& s = statistics;
    const Moments batch = s[c];
    const double inverse = gamma != nullptr ? 1 / sqrt(batch.variance + epsilon) : 0;
    const double scale = gamma != nullptr ? gamma[c] * inverse : 1;
    const double d_shift = d_affine[s.channels + c], d_scale = d_affine[c] - batch.mean * d_shift;
    if (d_gamma != nullptr) d_gamma[c] = static_cast<float>(d_scale * inverse);
    if (d_beta != nullptr) d_beta[c] = static_cast<float>(d_shift);
    if (d_sums == nullptr) return;
    const double d_variance = -0.5 * d_scale * scale * inverse * inverse;
    d_sums[c] = static_cast<float>((-scale * d_shift - 2 * batch.mean * d_variance) / s.count);
    d_sums[s.channels + c] = static_cast<float>(d_variance / s.count);
  }
};

}  // namespace conmatch
