// Hard pseudo-labels, and the mask of those that are confident enough.
#pragma once

#include "ssl/method.h"
#include "ssl/parts/distributions.h"

namespace conmatch {

inline double threshold(Setup& setup, double fallback = 0.95) {
  return setup.settings.real("threshold", fallback, 0, 1);
}

inline Tensor for_all_classes(const Setup& setup, double tau) {
  return filled(setup.state.device(), {setup.task.classes}, static_cast<float>(tau));
}

inline Base::Targets masked(Step& s, const Tensor& q, const Tensor& mask) {
  return {s.show("pseudo", q), s.log("mask_rate", mask)};
}

inline Base::Targets confident(Step& s, const Tensor& z_w, double tau) {
  const auto [p, q] = row_max(guess(z_w));
  return masked(s, q, p >= tau);
}

// With a threshold for each class.
inline Tensor passes(Step& s, const Maxima& top, const Tensor& thresholds) {
  return top.value >= take(s.log("threshold", thresholds), top.index);
}

}  // namespace conmatch
