// The Gamma model (Rasmus et al. 2015, arXiv 1507.02672) in the Mean Teacher paper's simplified sense: there
// is no decoder, and the same weights see an image with and without noise.
#include "ssl/parts/distributions.h"
#include "ssl/parts/ramp.h"

namespace conmatch {
namespace {

struct Gamma final : Method {
  using Method::Method;
  Term u{setup, "u", 10, ramp(setup)};

  Tensor loss(Step& s) override {
    const Tensor l_sup = sup(s, labeled_loss(s, s.logits(kLabeled, s.pass())));
    const Tensor p = softmax(s.logits(kWeak, s.aside("unlabeled")));
    const Tensor p_clean = guess(s.logits(kClean, s.aside("clean").without_gradient().without_noise()));
    return l_sup + u(s, mean(squared_error(p, p_clean)));
  }
};

}  // namespace

std::unique_ptr<Method> make_gamma(Setup& setup) { return std::make_unique<Gamma>(setup); }

}  // namespace conmatch
