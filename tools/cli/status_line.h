// Follows a run's steps, to say how fast it goes and how long it will take.
#pragma once

#include <chrono>

#include "ssl/trainer.h"

namespace conmatch {

class StatusLine final : public Observer {
 public:
  explicit StatusLine(Learner& learner);

  void on_stage(const Stage& stage) override;
  void on_step(int step) override;
  void on_report(const Report& report) override;

  int steps() const { return steps_; }
  // Returns the time since this stage's first step, or 0 before its second.
  double seconds_timed(int step) const;
  double seconds_left(int step) const;
  // Returns the step, the stage, the loss, the speed and the time left, as one line.
  std::string status(int step) const;
  // Returns that line with the report's accuracy, if it has one.
  std::string status(const Report& report) const;

 private:
  struct StageCost {
    int end;      // The stage ends with this step.
    double cost;  // This is proportional to the time of one of its steps.
  };

  double seconds_each(int step) const { return seconds_timed(step) / (step - first_step_); }

  int steps_ = 0;
  std::vector<StageCost> costs_;
  std::string stage_;
  double loss_ = NAN;
  int first_step_ = 0;  // Stages differ in speed, so timing starts again after each one's first step.
  std::chrono::steady_clock::time_point started_;
};

// Returns the lines that name a run's method, network, data and device.
std::string opening_lines(const Learner& learner, Table settings, int ranks);

}  // namespace conmatch
