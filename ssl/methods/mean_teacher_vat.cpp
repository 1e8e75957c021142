// Mean Teacher with VAT. The Mean Teacher paper only suggests it, so the form is ours: the student finds the
// adversarial image, and the teacher says what it should be.
#include "ssl/parts/adversary.h"
#include "ssl/parts/ramp.h"

namespace conmatch {
namespace {

struct MeanTeacherVat final : Method {
  using Method::Method;
  Adversary adversary{setup};
  Term u{setup, "u", 50, ramp(setup)}, vat{setup, "vat", 0.3, ramp(setup)};

  Tensor loss(Step& s) override {
    const Tensor l_sup = sup(s, labeled_loss(s, s.logits(kLabeled, s.pass())));
    const auto [z_w, z_adv] = adversary(s);
    const Tensor z_teacher = s.logits(kSecondWeak, s.teacher());
    const Tensor both = l_sup + u(s, mean(squared_error(softmax(z_w), guess(z_teacher))));
    return both + vat(s, mean(divergence(z_teacher, z_adv)));
  }
};

}  // namespace

std::unique_ptr<Method> make_mean_teacher_vat(Setup& setup) {
  return std::make_unique<MeanTeacherVat>(setup);
}

}  // namespace conmatch
