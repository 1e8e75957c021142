// ReMixMatch. Berthelot et al. 2020, arXiv 1911.09785, in TorchSSL's form: two RandAugment views.
#include "engine/ops/maps.h"
#include "ssl/methods/conmatch.h"
#include "ssl/parts/distributions.h"
#include "ssl/parts/memory.h"
#include "ssl/parts/mixup.h"
#include "ssl/parts/ramp.h"

namespace conmatch {
namespace {

// What it has both on its own and under ConMatch.
struct Parts {
  Setup& setup;
  double alpha = mixup_alpha(setup, 0.75), t = temperature(setup, 0.5);
  Tensor prior = Tensor::from_host(setup.state.device(), {setup.task.classes}, setup.prior);
  RunningMean p_avg{setup, "remixmatch/p_avg", setup.task.classes, 0, state_momentum(setup)};
  Linear rot_classifier{setup.heads() / "rot_classifier", setup.network->feature_width(), 4};
  Term rot{setup, "rot", 0.5};

  explicit Parts(Setup& setup) : setup(setup) {
    require<UsageError>(setup.task.height == setup.task.width,
                        "remixmatch turns images, so they must be square, not ", setup.task.height, "x",
                        setup.task.width, "; every other method and base takes these");
  }

  Tensor target(Step& s, const Tensor& z_w) const {
    const Tensor p = guess(z_w);
    return sharpened(aligned(p, prior, p_avg.start_or_update(s, batch_mean(p))), t);
  }
  MixedBatch mix(Step& s, const Pass& pass, const Tensor& q) const {
    return {s, pass, {kStrong, kSecondStrong, kWeak}, q, alpha};
  }
  Tensor rotation(Step& s) const {
    const Tensor turns = s.draw("turns", random_integers, s.rows(kStrong), 4);
    const Tensor features = s.run(s.aside("turned"), turn(s.images({kStrong}), turns)).features;
    return rot(s, mean(cross_entropy(turns, rot_classifier(s.pass(kHeads), features))));
  }
};

struct ReMixMatch final : Method {
  using Method::Method;
  Parts parts{setup};
  Term u{setup, "u", 1.5, ramp(setup, 1.0 / 64)}, strong{setup, "strong", 0.5, ramp(setup, 1.0 / 64)};

  Tensor loss(Step& s) override {
    const Tensor q = parts.target(s, s.logits(kWeak, s.aside("guess").without_gradient()));
    const MixedBatch m = parts.mix(s, s.pass(), q);
    Tensor total = sup(s, mean(cross_entropy(m.q_x, m.z_x)));
    total = total + u(s, mean(cross_entropy(m.q_u, m.z_u)));
    total = total + strong(s, mean(cross_entropy(q, s.logits(kStrong, s.aside("strong")))));
    return total + parts.rotation(s);
  }
};

// ConMatch has the labeled term and those on unmixed strong views already. The mixed one shares its ramp.
struct ReMixMatchBase final : Base {
  using Base::Base;
  Parts parts{setup};
  Term mixed{setup, "mixed", 1.5, Schedule::ramp(1, setup.settings.integer("ramp", kConMatchRamp))};

  Targets targets(Step& s, const Joint& out) override { return {parts.target(s, out[kWeak].logits)}; }
  Tensor extras(Step& s, const Targets& targets, const Joint&, const Views&) override {
    const MixedBatch m = parts.mix(s, s.aside("mixed"), targets.q);
    const Tensor l_mixed = mixed(s, mean(cross_entropy(m.q_u, m.z_u)));
    return l_mixed + parts.rotation(s);
  }
};

}  // namespace

std::unique_ptr<Method> make_remixmatch(Setup& setup) { return std::make_unique<ReMixMatch>(setup); }
std::unique_ptr<Base> make_remixmatch_base(Setup& setup) { return std::make_unique<ReMixMatchBase>(setup); }

}  // namespace conmatch
