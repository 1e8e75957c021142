// FreeMatch. Wang et al. 2023, arXiv 2205.07246, in TorchSSL's form.
#include "ssl/parts/memory.h"
#include "ssl/parts/thresholds.h"

namespace conmatch {
namespace {

struct FreeMatch final : Base {
  using Base::Base;
  int classes = setup.task.classes;
  double m = state_momentum(setup);
  bool clamp = setup.settings.flag("clamp", false);  // TorchSSL does on SVHN
  RunningMean tau_g{setup, "freematch/tau_g", 1, 1.0 / classes, m};
  RunningMean p_avg{setup, "freematch/p_avg", classes, 1.0 / classes, m};
  RunningMean hist{setup, "freematch/hist", classes, 1.0 / classes, m};
  Term fair{setup, "fair", 0.01};

  Tensor thresholds_from(const Tensor& global, const Tensor& local) const {
    const Tensor tau = global * local / row_max(local).value;
    return clamp ? minimum(maximum(tau, 0.9), 0.95) : tau;
  }
  Tensor thresholds() const override { return thresholds_from(tau_g.value(), p_avg.value()); }

  Targets targets(Step& s, const Joint& out) override {
    const Tensor p = guess(out[kWeak].logits);
    const Maxima top = row_max(p);
    const Tensor global = tau_g.update(s, mean(top.value)), local = p_avg.update(s, batch_mean(p));
    hist.update(s, class_shares(top.index, classes));
    return masked(s, top.index, passes(s, top, thresholds_from(global, local)));
  }

  // Mean probability over frequency, normalised. A class that never comes up gets 0.
  static Tensor ratio(const Tensor& p, const Tensor& frequency) {
    const Tensor r = p * ((frequency >= 1e-20) / maximum(frequency, 1e-20));
    return r / maximum(row_sum(r), 1e-15);
  }

  // Fairness, over the rows that pass. Its sign is the paper's and TorchSSL's.
  Tensor extras(Step& s, const Targets& targets, const Joint& out, const Views& strong) override {
    const Tensor mask = targets.weight.tensor, any = mean(mask) >= 1e-20;
    const Tensor a = any * ratio(p_avg.value(), hist.value());
    return fair(s, sum_over(strong, [&](View v) {
                  const Tensor z = out[v].logits, h = class_shares(row_max(z).index, classes, mask);
                  return row_sum(a * logarithm(ratio(batch_mean(column(mask) * softmax(z)), h) + 1e-12));
                }));
  }
};

}  // namespace

std::unique_ptr<Base> make_freematch(Setup& setup) { return std::make_unique<FreeMatch>(setup); }

}  // namespace conmatch
