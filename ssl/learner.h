// A network, a method and their data on one device: everything that a training step touches.
#pragma once

#include "ssl/batches.h"
#include "ssl/evaluation.h"
#include "ssl/optimizer.h"

namespace conmatch {

class Learner {
 public:
  Learner(Device& device, const Dataset& data, DType precision, Settings& settings);
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  // Throws, with a batch that would fit, unless every stage does in so many bytes. It changes no state.
  void require_fit(size_t bytes);
  // Before a stage's first step in this process: does what is due once, at this point of the run.
  void prepare();
  // One whole step, from drawing the images to the metrics. It only queues device work, so it can be
  // captured.
  void step(const Stage& stage);

  // Scores the averaged weights. It changes nothing that training reads.
  Evaluation evaluate() { return score(test_images_, test_labels_); }

  int steps() const { return steps_; }
  int steps_done() const { return counter_.read<int>().front(); }
  int images_per_step() const { return images_per_step_; }
  int unlabeled_rows() const { return batches_.unlabeled_rows; }
  double commonest_class() const { return std::ranges::max(setup_.prior); }
  double lr_at(const Stage& stage, int step) const;
  const std::vector<Stage>& stages() const { return stages_; }
  const std::vector<int>& labeled() const { return batches_.split; }
  const std::string& model_name() const { return model_name_; }
  const std::string& whitening() const { return whitening_; }
  const Augmenter& augmenter() const { return augmenter_; }
  const std::map<std::string, Group>& groups() const { return setup_.groups; }
  const ParameterGroup& parameters() const { return groups().at(kNetwork).parameters; }
  const State& state() const { return state_; }
  const Meter& meter() const { return meter_; }

 private:
  // The steps over which a stage's schedules run: the prelude's, or all the others.
  struct Clock {
    int origin, steps;
  };
  Clock clock_of(const Stage& stage) const;
  Step draw(const Stage& stage) const;
  Evaluation score(const Tensor& images, const std::vector<int>& labels);

  Batches batches_;
  std::string model_name_, whitening_;
  int steps_;
  RandomKey key_;
  Optimizer optimizer_;
  double bn_momentum_;
  bool bn_per_rank_;
  Augmenter augmenter_;
  Tensor test_images_;
  std::vector<int> test_labels_;

  State state_;
  Tensor counter_;  // steps done: the one clock, and it is on the device
  Meter meter_;
  Setup setup_;
  std::unique_ptr<Method> method_;
  std::vector<Stage> stages_;
  int images_per_step_ = 0;
};

}  // namespace conmatch
