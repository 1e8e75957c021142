// The 13-layer ConvNet of Laine and Aila (2017, arXiv 1610.02242), as the Mean Teacher authors built it:
//
//   noise -> 3 x conv 128 -> max-pool, dropout -> 3 x conv 256 -> max-pool, dropout
//         -> conv 512 without padding -> 1x1 conv 256 -> 1x1 conv 128 -> pool -> dense
#include "engine/collectives.h"
#include "engine/ops/maps.h"
#include "engine/ops/random.h"
#include "models/conv_norm.h"

namespace conmatch {
namespace {

// Weight norm with mean-only batch norm (Salimans and Kingma 2016, arXiv 1602.07868): W = g V / |V|.
class Layer {
 public:
  // A weight of two dimensions makes a dense layer, which has no activation.
  Layer(const Scope& scope, const Shape& shape, bool padded = true)
      : dense_(shape.size() == 2),
        padded_(padded),
        v_(scope.add("weight_v", shape, normal(0.05 * 0.05))),
        g_(scope.add("weight_g", {shape[0]}, constant(1))),
        bn_(scope, shape[0], {.epsilon = 0, .slope = dense_ ? 1 : 0.1F, .mean_only = true}),
        zeros_(Tensor::lasting(scope.group.device(), {shape[0]})) {}

  // With `initializes`, g is first set so that each channel has unit variance on this batch.
  Pending operator()(const Pass& pass, const Pending& x, bool initializes) const {
    if (initializes) {
      const Features h = product(pass, x);
      const auto moments =
          split(all_reduce(h.sums) / (h.values.rows() * ranks_of(h.sums.device()).count), {1, 1});
      const Tensor variance = reshape(maximum(moments[1] - moments[0] * moments[0], 0), g_.live.shape());
      g_.live.copy_from(pass[g_] / square_root(variance + (dense_ ? 1e-10 : 1e-8)));
      g_.average.copy_from(g_.live);
    }
    const Features h = product(pass, x);
    return {h.values, bn_(pass, h)};
  }

 private:
  Features product(const Pass& pass, const Pending& x) const {
    const Shape& shape = v_.live.shape();
    const Tensor v = reshape(pass[v_], {shape[0], static_cast<int>(shape.elements() / shape[0])});
    const Tensor w = reshape(column(pass[g_]) * unit_rows(v, 0), shape);
    if (dense_) return with_sums(linear(x.values, w));
    // The border that is thrown away costs 4% of the network, and keeps this layer on the fused kernels.
    const Features h = conv(x.values, w, zeros_, 1, {.pre = x.pre, .sums = padded_});
    return padded_ ? h : with_sums(crop_border(h.values));
  }

  bool dense_, padded_;
  const Parameter &v_, &g_;
  NormAct bn_;
  Tensor zeros_;
};

class ConvNet final : public Network {
 public:
  ConvNet(const Scope& scope, const Task& task) : dense_(scope / "dense", {task.classes, 128}) {
    for (int i = 1, in = task.channels; const int out : {128, 128, 128, 256, 256, 256, 512, 256, 128}) {
      const int kernel = i <= 7 ? 3 : 1;
      convs_.emplace_back(scope / text("conv", i), Shape{out, in, kernel, kernel}, i != 7);
      in = out, ++i;
    }
  }

  Output operator()(const Pass& pass, const Tensor& images) const override {
    return run(pass, images, false);
  }
  void initialize(const Pass& pass, const std::function<Tensor()>& images) const override {
    run(pass, images(), true);
  }
  int feature_width() const override { return 128; }
  std::string head() const override { return "dense"; }

 private:
  Output run(const Pass& pass, const Tensor& images, bool initializes) const {
    Pending x{pass.noise ? add_noise(images, 0.15F, *pass.noise / "input", pass.step) : images};
    for (size_t i = 1; i <= convs_.size(); ++i) {
      x = convs_[i - 1](pass, x, initializes);
      if (i != 3 && i != 6) continue;
      x = {max_pool(x.values, 2, x.pre)};
      if (pass.noise) x.values = dropout(x.values, 0.5F, *pass.noise / text("dropout ", i), pass.step);
    }
    const Tensor features = activate_and_pool(x.values, x.pre);
    const Pending logits = dense_(pass, {features}, initializes);
    return {features, activate(logits.values, logits.pre)};
  }

  std::vector<Layer> convs_;
  Layer dense_;
};

}  // namespace

std::unique_ptr<Network> make_convnet(const std::string&, const Scope& scope, const Task& task) {
  return std::make_unique<ConvNet>(scope, task);
}

}  // namespace conmatch
