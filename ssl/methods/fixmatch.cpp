// FixMatch. Sohn et al. 2020, arXiv 2001.07685.
#include "ssl/method.h"

namespace conmatch {
namespace {

struct FixMatch final : Base {
  double tau;

  explicit FixMatch(Setup& setup) : tau(setup.settings.real("threshold", 0.95, 0, 1)) {}

  Targets targets(Step& s, const Output& weak) override {
    const auto [p, q] = row_max(softmax(detach(weak.logits)));
    return {s.show("pseudo", q), s.log("mask_rate", p >= tau)};
  }
};

}  // namespace

std::unique_ptr<Base> make_fixmatch(Setup& setup) { return std::make_unique<FixMatch>(setup); }

}  // namespace conmatch
