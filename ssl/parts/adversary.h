// The small change to each image that moves its prediction most (Miyato et al. 2018, arXiv 1704.03976).
#pragma once

#include "engine/ops/random.h"
#include "ssl/method.h"
#include "ssl/parts/distributions.h"

namespace conmatch {

// The paper's probe of 1e-6 moves a pixel by less than fp32 can tell. Ours is longer, and the clean pass and
// the probe run in fp32 whatever the run's precision. All three passes share their noise.
class Adversary {
 public:
  explicit Adversary(Setup& setup)
      : epsilon_(setup.settings.real("epsilon", 6)), xi_(setup.settings.real("xi", 1e-2, 1e-8)) {}

  struct Logits {
    Tensor clean, adversarial;
  };

  // On the weak view.
  Logits operator()(Step& s) const {
    const Pass pass = s.aside("unlabeled");
    const Tensor u = s.images({kWeak}, DType::kF32), z = s.run(pass, u).logits;
    // One step of power iteration, from a random direction.
    const Tensor probe = variable(u + xi_ * unit(s.draw("direction", random_normal, u.shape())));
    const Tensor moved = mean(divergence(z, s.run(pass.without_gradient(), probe).logits));
    const Tensor worst = u + epsilon_ * unit(grad(moved, {probe})[0]);
    return {z, s.run(pass, convert(worst, s.augmenter.type)).logits};
  }

 private:
  static Tensor unit(const Tensor& images) {
    const int rows = images.shape()[0];
    return reshape(unit_rows(reshape(images, {rows, static_cast<int>(images.elements() / rows)}), 1e-32F),
                   images.shape());
  }

  double epsilon_, xi_;
};

}  // namespace conmatch
