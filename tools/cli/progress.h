// Progress on standard error: a bar on a terminal, plain lines otherwise.
#pragma once

#include <chrono>

#include "ssl/trainer.h"

namespace conmatch {

// Such as 3m07s.
std::string duration(double seconds);

class Progress final : public Observer {
 public:
  // `opening` is printed once the first step has run, so that a refusal is the only line.
  Progress(int steps, std::string opening);
  ~Progress() override { clear(); }

  void on_stage(const Stage& stage) override;
  void on_step(int step) override;
  void on_report(const Report& report) override;
  void warn(const std::string& words) const { clear(), conmatch::warn(words); }

 private:
  using Clock = std::chrono::steady_clock;

  double seconds_each(int step) const;
  std::string status(int step) const;
  void clear() const;

  int steps_, horizon_;  // of the run, and as far as this stage's pace says anything
  std::string opening_, stage_;
  bool terminal_, judged_ = false, warned_ = false;  // whether the run is too long
  double loss_ = NAN;
  int first_step_ = 0;  // of this stage in this process, and when it ended: stages differ in speed
  Clock::time_point started_, drawn_;
};

}  // namespace conmatch
