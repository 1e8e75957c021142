#include "engine/layers.h"

namespace conmatch {

Initializer constant(float value) {
  return [=](Random&) { return value; };
}

Initializer normal(double variance) {
  return [deviation = static_cast<float>(std::sqrt(variance))](Random& random) {
    return deviation * random.normal();
  };
}

Initializer uniform_by_fan_in(int fan_in) {
  return [bound = static_cast<float>(1 / std::sqrt(fan_in))](Random& random) {
    return random.uniform(-bound, bound);
  };
}

Conv::Conv(const Scope& scope, int in, int out, int kernel, int stride, const ConvLayout& layout)
    : weight_(scope.add("weight", {out, in / layout.groups, kernel, kernel},
                        normal(2.0 / (kernel * kernel * out)))),
      bias_(layout.bias ? &scope.add("bias", {out}, uniform_by_fan_in(kernel * kernel * in / layout.groups))
                        : nullptr),
      zeros_(layout.bias ? Tensor() : Tensor::lasting(scope.group.device(), {out})),
      stride_(stride) {}

Features Conv::operator()(const Pass& pass, const Features& x, ConvOptions options) const {
  options.sums = options.sums && pass.statistics != Pass::kRunning;
  return conv(x.values, pass[weight_], bias_ != nullptr ? pass[*bias_] : zeros_, stride_, options);
}

Linear::Linear(const Scope& scope, int in, int out)
    : Linear(scope, in, out, uniform_by_fan_in(in), uniform_by_fan_in(in)) {}

Linear::Linear(const Scope& scope, int in, int out, Initializer weight, Initializer bias)
    : weight_(scope.add("weight", {out, in}, std::move(weight))),
      bias_(scope.add("bias", {out}, std::move(bias))) {}

Tensor Linear::operator()(const Pass& pass, const Tensor& x) const {
  return linear(x, pass[weight_], pass[bias_]);
}

NormAct::NormAct(const Scope& scope, int channels, const Options& options)
    : gamma_(options.mean_only ? nullptr : &scope.add("weight", {channels}, constant(1))),
      beta_(scope.add("bias", {channels}, constant(0))),
      running_(scope.group.add_statistics(scope.path, channels)),
      options_(options) {}

Prologue NormAct::operator()(const Pass& pass, const Features& x) const {
  const BatchNormOptions how{
      .epsilon = options_.epsilon,
      .use_batch = pass.statistics != Pass::kRunning,
      .step = pass.statistics == Pass::kUpdate ? pass.step : Tensor(),
      .momentum = options_.momentum ? Schedule::constant(*options_.momentum) : pass.momentum,
      .per_rank = pass.per_rank,
  };
  const Tensor gamma = gamma_ != nullptr ? pass[*gamma_] : Tensor();
  return {batch_norm_affine(x, gamma, pass[beta_], running_[pass.weights], how), options_.slope};
}

Prologue bare_activation(Device& device, int channels, float slope) {
  std::vector<float> affine(channels, 1);
  affine.resize(size_t{2} * channels);
  return {Tensor::from_host(device, {2, channels}, affine), slope};
}

}  // namespace conmatch
