// Dash. Xu et al. 2021, arXiv 2109.00650, in USB's form: a row counts if its loss on the weak view is below a
// threshold, which falls from the labeled loss after a supervised warm-up.
#include "ssl/parts/thresholds.h"

namespace conmatch {
namespace {

struct Dash final : Base {
  Settings& settings = setup.settings;
  double rho_min = settings.real("rho_min", 0.05), rho_scale = settings.real("rho_scale", 1.0001);
  double gamma = settings.real("gamma", 1.27, 1), t = temperature(setup, 0.5);
  int period = settings.integer("period", std::max(1, static_cast<int>(setup.steps / 102.4)), 1);
  double given_rho_hat = settings.real("rho_hat", 0);  // 0 has it measured
  Tensor rho_hat = setup.state.declare("dash/rho_hat", {1}, static_cast<float>(given_rho_hat));
  Term sup{setup, "sup"};

  explicit Dash(Setup& setup) : Base(setup) {
    setup.add_prelude({"warm-up",
                       settings.integer("warm_steps", std::min(2048, setup.steps / 4), 0, setup.steps - 1),
                       [this](Step& s) { return sup(s, labeled_loss(s, s.logits(kLabeled, s.pass()))); }});
    setup.begin = [this, &setup] {
      if (given_rho_hat == 0)  // USB measures it on the test set
        rho_hat.copy_from(filled(rho_hat.device(), {1}, static_cast<float>(setup.labeled_loss())));
      if (const ParameterGroup& group = setup.groups.at(kNetwork).parameters; group.flat().squares)
        group.restart();  // Adam's correction of its moments starts again with t
    };
  }

  Targets targets(Step& s, const Joint& out) override {
    const Tensor periods = s[Schedule::ramp(setup.steps, setup.steps).every(period)] / period;
    const Tensor rho =
        s.log("rho", maximum(rho_scale * rho_hat * exponential(-std::log(gamma) * periods), rho_min));
    const Tensor z_w = detach(out[kWeak].logits), hard = s.show("hard", Value(rho_min) >= rho);
    const Tensor soft = softmax(z_w / t), q = row_max(z_w).index;
    const Tensor a = (1 - hard) * soft + hard * one_hot(q, z_w.cols());
    return {a, masked(s, q, rho >= cross_entropy(a, z_w)).weight};
  }
};

}  // namespace

std::unique_ptr<Base> make_dash(Setup& setup) { return std::make_unique<Dash>(setup); }

}  // namespace conmatch
