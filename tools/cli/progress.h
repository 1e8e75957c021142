// Prints a session's messages and progress on standard error: a bar on a terminal, and plain lines otherwise.
#pragma once

#include <atomic>
#include <chrono>

#include "tools/cli/status_line.h"

namespace conmatch {

class Progress final : public Observer {
 public:
  // Only rank 0 shows progress, and repeats no alert of the others.
  explicit Progress(bool is_rank0);

  // `opening` is printed once the first step has run, so that a refusal is the only line.
  void start(Learner& learner, std::string opening);
  // Erases the bar.
  void clear();

  void on_stage(const Stage& stage) override;
  void on_step(int step) override;
  void on_report(const Report& report) override;
  void on_message(const Message& message) override;

 private:
  using Clock = std::chrono::steady_clock;

  void warn_if_endless(int step);

  bool is_rank0_, terminal_;
  std::atomic<bool> has_bar_ = false;
  std::optional<StatusLine> line_;
  std::string opening_;
  bool judged_ = false, warned_ = false;  // These concern whether the run takes too long.
  Clock::time_point drawn_;
};

}  // namespace conmatch
