// Unsupervised data augmentation. Xie et al. 2020, arXiv 1904.12848.
#include "ssl/parts/thresholds.h"

namespace conmatch {
namespace {

struct Uda final : Base {
  using Base::Base;
  double tau = threshold(setup, 0.8), t = temperature(setup, 0.4);
  std::string tsa = setup.settings.choice("tsa", "none", {"none", "linear", "exp", "log"});

  Targets targets(Step& s, const Joint& out) override {
    const Tensor z_w = detach(out[kWeak].logits);
    return {softmax(z_w / t), confident(s, z_w, tau).weight};
  }
  Tensor thresholds() const override { return for_all_classes(setup, tau); }

  // Training signal annealing: a labeled row that is already learned too well sits the step out.
  Tensor supervised(Step& s, const Tensor& z_x) const override {
    const Tensor r = s[Schedule::ramp(1, tsa == "none" ? 0 : setup.steps)];
    const Tensor a = tsa == "exp" ? exponential(5 * (r - 1)) : tsa == "log" ? 1 - exponential(-5 * r) : r;
    const Tensor eta = s.log("eta", 1 - (1 - 1.0 / z_x.cols()) * (1 - a));
    return mean(cross_entropy(s.labeled.labels, z_x), s.show("mask_sup", eta >= row_max(guess(z_x)).value));
  }
};

}  // namespace

std::unique_ptr<Base> make_uda(Setup& setup) { return std::make_unique<Uda>(setup); }

}  // namespace conmatch
