// SoftMatch. Chen et al. 2023, arXiv 2301.10921, in TorchSSL's form: a row's weight falls off as a Gaussian
// below the mean confidence.
#include "ssl/parts/memory.h"
#include "ssl/parts/thresholds.h"

namespace conmatch {
namespace {

struct SoftMatch final : Base {
  using Base::Base;
  int classes = setup.task.classes;
  double m = state_momentum(setup);
  RunningMean mu{setup, "softmatch/mu", 1, 1.0 / classes, m}, var{setup, "softmatch/var", 1, 1, m};
  RunningMean p_lab{setup, "softmatch/p_lab", classes, 1.0 / classes, m};
  RunningMean p_unl{setup, "softmatch/p_unl", classes, 1.0 / classes, m};

  Targets targets(Step& s, const Joint& out) override {
    const Tensor p = guess(out[kWeak].logits);
    const auto [confidence, q] = row_max(p);
    const Tensor centre = mean(confidence), deviation = confidence - centre;
    const double rows = setup.unlabeled_rows;
    const Tensor mu_t = mu.update(s, centre);
    const Tensor var_t = var.update(s, mean(deviation * deviation, rows / std::max(rows - 1, 1.0)));

    const Tensor wanted = p_lab.update(s, batch_mean(guess(out[kLabeled].logits)));
    const Tensor below = minimum(row_max(aligned(p, wanted, p_unl.update(s, batch_mean(p)))).value - mu_t, 0);
    const Tensor width = maximum(2 * var_t / 4, 1e-30);
    return masked(s, q, exponential(0 - below * below / width));
  }
};

}  // namespace

std::unique_ptr<Base> make_softmatch(Setup& setup) { return std::make_unique<SoftMatch>(setup); }

}  // namespace conmatch
