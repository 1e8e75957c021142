// Values that change with the step. Kernels evaluate them from the device's step counter.
#pragma once

#include <cmath>

#include "kernels/number.h"

namespace conmatch {

struct Schedule {
  enum Kind { kRamp, kCosine, kAveraging } kind;
  double value, rise, length;

  static Schedule constant(double value) { return ramp(value, 0); }
  // From 0 to `value` in `rise` steps.
  static Schedule ramp(double value, double rise) { return {kRamp, value, rise, 0}; }
  // A ramp, then 7/16 of half a turn of the cosine, as in FixMatch.
  static Schedule cosine(double value, double rise, double length) { return {kCosine, value, rise, length}; }
  // The rate of a running average. At the reference's 0.001, 37% of the initial value is left after 1,000
  // steps; so the average starts as a plain mean, and never spans more than a twentieth of the run.
  static Schedule averaging(double rate, double length) {
    return {kAveraging, fmin(1, fmax(rate, 20 / length)), 0, 0};
  }

  HOST_DEVICE float operator()(int step) const {
    if (kind == kAveraging) return static_cast<float>(fmax(value, 1 / (step + 1.0)));
    if (step < rise) return static_cast<float>(value * step / rise);
    if (kind == kRamp) return static_cast<float>(value);
    return static_cast<float>(value * cos(7 * M_PI / 16 * (step - rise) / (length - rise)));
  }
};

}  // namespace conmatch
