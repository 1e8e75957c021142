// A network, a method and their data on one device: everything that a training step touches.
#pragma once

#include "ssl/evaluation.h"

namespace conmatch {

class Learner {
 public:
  Learner(Device& device, const Dataset& data, DType precision, Settings& settings);
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  // One whole step, from drawing the images to the metrics. It only queues device work, so it can be
  // captured.
  void step(const Stage& stage);

  // Scores the averaged weights. It changes nothing that training reads.
  Evaluation evaluate();

  int steps() const { return steps_; }
  int steps_done() const { return counter_.read<int>().front(); }
  int images_per_step() const { return images_per_step_; }
  double lr_at(int step) const { return lr_schedule(groups_.at(kNetwork))(step); }
  const std::vector<Stage>& stages() const { return stages_; }
  const std::vector<int>& labeled() const { return labeled_; }
  const std::string& model_name() const { return model_name_; }
  const Normalization& normalization() const { return augmenter_.normalization; }
  const ParameterGroup& parameters() const { return groups_.at(kNetwork).parameters; }
  const State& state() const { return state_; }
  const Meter& meter() const { return meter_; }

 private:
  Schedule lr_schedule(const Group& group) const { return Schedule::cosine(group.lr, warmup_, steps_); }

  std::string model_name_;
  std::vector<int> labeled_, test_labels_;
  int steps_, batch_, mu_, warmup_;
  RandomKey key_;
  float momentum_, weight_decay_;
  Schedule average_rate_, bn_momentum_;
  Augmenter augmenter_;

  Tensor train_images_, test_images_;
  Pool labeled_pool_, unlabeled_pool_;
  State state_;
  Tensor counter_;  // steps done: the one clock, and it is on the device
  Meter meter_;
  std::map<std::string, Group> groups_;
  std::unique_ptr<Network> network_;
  std::unique_ptr<Method> method_;
  std::vector<Stage> stages_;
  int images_per_step_ = 0;
};

}  // namespace conmatch
