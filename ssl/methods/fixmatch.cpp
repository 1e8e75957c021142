// FixMatch. Sohn et al. 2020, arXiv 2001.07685.
#include "ssl/parts/thresholds.h"

namespace conmatch {
namespace {

struct FixMatch final : Base {
  using Base::Base;
  double tau = threshold(setup);

  Targets targets(Step& s, const Joint& out) override { return confident(s, out[kWeak].logits, tau); }
  Tensor thresholds() const override { return for_all_classes(setup, tau); }
};

}  // namespace

std::unique_ptr<Base> make_fixmatch(Setup& setup) { return std::make_unique<FixMatch>(setup); }

}  // namespace conmatch
