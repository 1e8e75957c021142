// Interpolation consistency training. Verma et al. 2019, arXiv 1903.03825.
#include "ssl/parts/distributions.h"
#include "ssl/parts/mixup.h"
#include "ssl/parts/ramp.h"

namespace conmatch {
namespace {

struct Ict final : Method {
  using Method::Method;
  double alpha = mixup_alpha(setup, 0.5);
  bool mix_logits =
      setup.settings.flag("mix_logits", false);  // as the authors' code does; the paper does not
  Term u{setup, "u", 50, ramp(setup)};

  Tensor loss(Step& s) override {
    const MixUp mix_x(s, "labeled", s.rows(kLabeled), alpha, false),
        mix_u(s, "unlabeled", s.rows(kWeak), alpha, false);
    const Tensor z_x = s.run(s.pass(), mix_x.images(s, {kLabeled})).logits;
    const Tensor l_sup = sup(s, mean(cross_entropy(mix_x(one_hot(s.labeled.labels, z_x.cols())), z_x)));

    const Tensor z_teacher = s.logits(kWeak, s.teacher());
    const Tensor target = mix_logits ? guess(mix_u(z_teacher)) : mix_u(guess(z_teacher));
    const Tensor p = softmax(s.run(s.aside("unlabeled"), mix_u.images(s, {kWeak})).logits);
    return l_sup + u(s, mean(squared_error(p, target)));
  }
};

}  // namespace

std::unique_ptr<Method> make_ict(Setup& setup) { return std::make_unique<Ict>(setup); }

}  // namespace conmatch
