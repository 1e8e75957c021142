// FlexMatch. Zhang et al. 2021, arXiv 2110.08263: a class that has few confident images gets a lower
// threshold.
#include "ssl/method.h"

namespace conmatch {
namespace {

struct FlexMatch final : Base {
  double tau;
  bool warmup;
  int classes;
  Tensor selected;  // each image's last confident pseudo-label, or -1

  explicit FlexMatch(Setup& setup)
      : tau(setup.settings.real("threshold", 0.95, 0, 1)),
        warmup(setup.settings.flag("threshold_warmup", true)),
        classes(setup.classes),
        selected(setup.state.declare("flexmatch/selected", {setup.unlabeled_images}, -1)) {}

  Tensor thresholds() const {
    // In warm-up the images never selected count as a class, which keeps all thresholds low at first.
    const int rivals = warmup ? classes + 1 : classes;
    const Tensor counts = count_values(selected, classes - rivals, rivals);
    const Tensor most = row_max(reshape(counts, {1, rivals})).value;
    const Tensor beta = counts.view(rivals - classes, {classes}) / maximum(most, 1);
    return tau * beta / (2 - beta);
  }

  Targets targets(Step& s, const Output& weak) override {
    const auto [p, q] = row_max(softmax(detach(weak.logits)));
    const Tensor mask = p >= take(s.log("threshold", thresholds()), q);
    if (s.pass().learns) put_where(selected, s.unlabeled.index, q, p >= tau);
    return {s.show("pseudo", q), s.log("mask_rate", mask)};
  }
};

}  // namespace

std::unique_ptr<Base> make_flexmatch(Setup& setup) { return std::make_unique<FlexMatch>(setup); }

}  // namespace conmatch
