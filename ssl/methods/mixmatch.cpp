// MixMatch. Berthelot et al. 2019, arXiv 1905.02249.
#include "ssl/parts/distributions.h"
#include "ssl/parts/mixup.h"
#include "ssl/parts/ramp.h"

namespace conmatch {
namespace {

struct MixMatch final : Method {
  using Method::Method;
  double alpha = mixup_alpha(setup, 0.5), t = temperature(setup, 0.5);
  Term u{setup, "u", 100, ramp(setup)};

  Tensor loss(Step& s) override {
    const Tensor p_1 = guess(s.logits(kWeak, s.aside("first").without_gradient()));
    const Tensor p_2 = guess(s.logits(kSecondWeak, s.aside("second").without_gradient()));
    const MixedBatch m(s, s.pass(), {kWeak, kSecondWeak}, sharpened((p_1 + p_2) / 2, t), alpha);
    const Tensor l_sup = sup(s, mean(cross_entropy(m.q_x, m.z_x)));
    return l_sup + u(s, mean(squared_error(softmax(m.z_u), m.q_u)));
  }
};

}  // namespace

std::unique_ptr<Method> make_mixmatch(Setup& setup) { return std::make_unique<MixMatch>(setup); }

}  // namespace conmatch
