// ConMatch's confidence estimator, in the variant that the paper finds best (top-k and batch norm):
//
//   features / |features| -> 64 --+-- 128 -> 64 -> 32 -> 1
//   top 5 of the softmax  -> 64 --'
#pragma once

#include "models/network.h"

namespace conmatch {

class ConfidenceNet {
 public:
  ConfidenceNet(const Scope& scope, int feature_width, int classes)
      : features_(scope / "features", feature_width, 64),
        classes_(scope / "classes", classes, 64),
        trunk1_(scope / "trunk1", 128, 64),
        trunk2_(scope / "trunk2", 64, 32),
        out_(scope / "out", 32, 1) {}

  // The logit of each row's confidence -> [N]. No gradient reaches the classifier.
  Tensor operator()(const Pass& pass, const Output& output) const {
    const Tensor f = features_(pass, unit_rows(output.features, 1e-6F));
    const Tensor p = classes_(pass, keep_top(softmax(detach(output.logits)), 5));
    return reshape(out_(pass, trunk2_(pass, trunk1_(pass, join_columns(f, p)))), {f.rows()});
  }

 private:
  // Linear, batch norm, ReLU.
  struct Hidden {
    Linear linear;
    NormAct bn;

    Hidden(const Scope& scope, int in, int out)
        : linear(scope / "linear", in, out),
          bn(scope / "bn", out, {.epsilon = 1e-5F, .slope = 0, .momentum = 0.1F}) {}

    Tensor operator()(const Pass& pass, const Tensor& x) const {
      const Features h = with_sums(linear(pass, x));
      return activate(h.values, bn(pass, h));
    }
  };

  Hidden features_, classes_, trunk1_, trunk2_;
  Linear out_;
};

}  // namespace conmatch
