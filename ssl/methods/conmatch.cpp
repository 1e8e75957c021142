#include "ssl/methods/conmatch.h"

namespace conmatch {

ConMatch::ConMatch(Setup& setup)
    : base_(make_base(setup)),
      encoder_steps_(
          setup.settings.integer("encoder_steps", std::min(4000, setup.steps / 4), 0, setup.steps)),
      ramp_(setup.settings.integer("ramp", 4000)),
      lambda_sup_(setup.settings.real("lambda_sup", 1)),
      lambda_un_(setup.settings.real("lambda_un", 1)),
      lambda_ccr_(setup.settings.real("lambda_ccr", 1)) {}

// The ramp is ours, not the paper's. FlexMatch's thresholds start at 0 and L_ccr has none, so without it a
// short run trains on its first guesses at full weight, and ends below the labels alone.
Tensor ConMatch::ramped(Step& s, const Tensor& loss) const { return s[Schedule::ramp(1, ramp_)] * loss; }

Stage ConMatch::encoder_stage() {
  return {"encoder", encoder_steps_, [this](Step& s) {
            const Joint out = s.forward({kLabeled, kWeak, kStrong});
            const Tensor l_sup = supervised_loss(s, out[kLabeled]);
            const Tensor l_un = s.log("loss_un", base_->loss(base_->targets(s, out[kWeak]), out[kStrong]));
            return lambda_sup_ * l_sup + ramped(s, lambda_un_ * l_un);
          }};
}

Tensor ConMatch::classifier_loss(Step& s, const Joint& out, const Tensor& c_i, const Tensor& c_j) {
  const Tensor l_sup = supervised_loss(s, out[kLabeled]);

  // Eq. 1, summed over both strong views as in the authors' code.
  const Base::Targets targets = base_->targets(s, out[kWeak]);
  const Tensor l_un_i = base_->loss(targets, out[kI]);
  const Tensor l_un = s.log("loss_un", l_un_i + base_->loss(targets, out[kJ]));

  // Eq. 3, with hard pseudo-labels and no threshold.
  const auto teach = [&](View teacher, const Tensor& c, View student) {
    return mean(cross_entropy(row_max(out[teacher].logits).index, out[student].logits), detach(c));
  };
  const Tensor i_teaches_j = teach(kI, s.log("confidence", s.show("c_i", c_i)), kJ);
  const Tensor l_ccr = s.log("loss_ccr", i_teaches_j + teach(kJ, s.show("c_j", c_j), kI));
  s.log("confidence_min", c_i, Summary::kMin);  // a collapse shows first as a confidence gone flat
  s.log("confidence_max", c_i, Summary::kMax);

  return lambda_sup_ * l_sup + ramped(s, lambda_un_ * l_un + lambda_ccr_ * l_ccr);
}

}  // namespace conmatch
