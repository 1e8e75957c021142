#include "ssl/learner.h"

namespace conmatch {
namespace {

constexpr int kMostSteps = 1 << 30, kLargestBatch = 1 << 14, kLargestMu = 64;

std::vector<int> labeled_images(const Dataset& data, Settings& settings) {
  const int labels = settings.integer("labels", 0);
  return choose_labeled(data, labels, settings.integer("fold", 0));
}

}  // namespace

Learner::Learner(Device& device, const Dataset& data, DType precision, Settings& settings)
    : model_name_(settings.word("model", "wrn-28-2")),
      labeled_(labeled_images(data, settings)),
      test_labels_(data.test.labels),
      steps_(settings.integer("steps", 1 << 20, 1, kMostSteps)),
      batch_(settings.integer("batch", 64, 1, kLargestBatch)),
      mu_(settings.integer("mu", 7, 0, kLargestMu)),
      warmup_(settings.integer("warmup", 0, 0, steps_ - 1)),
      key_{static_cast<uint64_t>(settings.integer("seed", 0))},
      momentum_(static_cast<float>(settings.real("momentum", 0.9, 0, 1))),
      weight_decay_(static_cast<float>(settings.real("weight_decay", 5e-4))),
      average_rate_(Schedule::averaging(1 - settings.real("ema_decay", 0.999, 0, 1), steps_)),
      bn_momentum_(Schedule::averaging(settings.real("bn_momentum", 0.001, 0, 1), steps_)),
      augmenter_{data.normalization(), precision, settings.flag("flip", true)},
      train_images_(upload_images(device, data.train)),
      test_images_(upload_images(device, data.test)),
      labeled_pool_(train_images_, labeled_, data.train.labels),
      unlabeled_pool_(train_images_),
      state_(device),
      counter_(state_.declare("step", {1}, 0)),
      meter_(state_) {
  const int classes = static_cast<int>(data.classes.size());
  Setup setup{settings, state_, groups_, key_ / "weights", steps_, classes, 0, data.train.size()};
  network_ = make_network(model_name_, setup.add_group(kNetwork, settings.real("lr", 0.03)),
                          data.train.channels, classes);
  setup.feature_width = network_->feature_width();
  method_ = make_method(setup);
  stages_ = method_->stages(steps_);
  for (auto& [name, group] : groups_) {
    group.parameters.allocate();
    group.parameters.register_in(state_, name);
  }
}

void Learner::step(const Stage& stage) {
  Backend& backend = state_.device().backend();
  auto phase = backend.phase("draw");
  const auto begin = [&](const char* name) { phase.reset(), phase = backend.phase(name); };
  Step s{.network = *network_,
         .augmenter = augmenter_,
         .key = key_,
         .counter = counter_,
         .labeled = labeled_pool_.draw(batch_, key_ / "labeled", counter_),
         .unlabeled = mu_ > 0 ? unlabeled_pool_.draw(batch_ * mu_, key_ / "unlabeled", counter_) : Batch(),
         .trained = stage.trains,
         .bn_momentum = bn_momentum_};

  begin("forward");
  const Tensor& weights = parameters().flat().values;
  auto held = backend.hold_weights({weights.data(), static_cast<size_t>(weights.elements())});
  const Tensor loss = s.log("loss", stage.loss(s));

  begin("backward");
  for (const std::string& name : stage.trains) groups_.at(name).parameters.flat().gradients.zero();
  backward(loss);
  held.reset();

  begin("update");
  const Tensor average_rate = s[average_rate_];
  for (const std::string& name : stage.trains) {
    const Group& group = groups_.at(name);
    sgd_and_average(group.parameters.flat(), {s[lr_schedule(group)], average_rate, momentum_, weight_decay_});
  }

  meter_.add(s.metrics);
  increment(counter_);
  images_per_step_ = s.images_seen;
}

// As in TorchSSL, the averaged weights are scored with the live network's running statistics. Estimating
// them anew on weak views is no better on digits and worse on photographs (docs/results.md).
Evaluation Learner::evaluate() {
  for (const auto& [name, group] : groups_) group.parameters.share_statistics();
  return conmatch::evaluate(*network_, method_.get(), augmenter_, test_images_, test_labels_);
}

}  // namespace conmatch
