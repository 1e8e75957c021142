// LESS. Lucas, Weinzaepfel and Rogez 2022, arXiv 2112.12004: a row without a confident pseudo-label learns
// from its place among clusters. There is no public code, so the formulas and numbers are ours.
#include "ssl/parts/embedding.h"
#include "ssl/parts/memory.h"
#include "ssl/parts/thresholds.h"

namespace conmatch {
namespace {

constexpr int kWidth = 128, kClustersPerClass = 10;

struct Less final : Base {
  int classes = setup.task.classes;
  Tensor tau = setup.state.declare("less/thresholds", {classes}, static_cast<float>(threshold(setup)));
  double tau_step = setup.settings.real("threshold_step", 0.001, 0, 1);
  RunningMean accepted{setup, "less/accepted", classes, 1.0 / classes, 0.9};
  int votes = setup.settings.integer("votes", 0);
  ImageTable last{setup, "less/last", {}, -1}, streak{setup, "less/streak", {}, 0.0F};
  Projection embed{setup, kWidth, 0};
  const Parameter& prototypes =
      setup.heads().add("prototypes", {kClustersPerClass * classes, kWidth}, normal(1.0 / kWidth));
  Term cluster{setup, "cluster"};

  explicit Less(Setup& setup) : Base(setup) {
    setup.after_update = [this](Step& s) {
      remember(s, prototypes.live, unit_rows(detach(prototypes.live), 1e-12F));
    };
  }

  Targets targets(Step& s, const Joint& out) override {
    const Maxima top = row_max(guess(out[kWeak].logits));
    Tensor mask = passes(s, top, tau + 0);  // a copy, for the log: tau is about to move
    if (votes > 0) {
      const Tensor visits = equal(last.read(s), top.index) * streak.read(s) + 1;
      last.write(s, top.index), streak.write(s, visits);
      mask = maximum(mask, visits >= votes);
    }
    // A class that takes more than its share gets a higher threshold.
    const Tensor f = accepted.update(s, class_shares(top.index, classes, mask));
    const Tensor sign = (f >= 1.0 / classes) - (Value(1.0 / classes) >= f);
    remember(s, tau, minimum(maximum(tau + tau_step * sign, 0.5), 0.99));
    return masked(s, top.index, mask);
  }
  Tensor thresholds() const override { return tau; }

  // Sinkhorn's iteration spreads the batch evenly over the clusters. No score is much above 1.
  static Tensor assignment(const Tensor& scores) {
    Tensor a = exponential((detach(scores) - 1) / 0.05);
    for (int i = 0; i < 3; ++i) a = aligned(a, 1, batch_mean(a));
    return a;
  }

  Tensor extras(Step& s, const Targets& targets, const Joint& out, const Views& strong) override {
    const auto scores = [&](View v) { return linear(embed(s, out[v].features), s.pass(kHeads)[prototypes]); };
    const Tensor s_w = scores(kWeak), a_w = assignment(s_w), unsure = (1 - targets.weight) / 2;
    return cluster(s, sum_over(strong, [&](View v) {
                     const Tensor s_s = scores(v), weak_teaches = cross_entropy(a_w, s_s / 0.1);
                     return mean(weak_teaches + cross_entropy(assignment(s_s), s_w / 0.1), unsure);
                   }));
  }
};

}  // namespace

std::unique_ptr<Base> make_less(Setup& setup) { return std::make_unique<Less>(setup); }

}  // namespace conmatch
