// From a run's outset to a learner: the data, and under a time budget the number of steps.
#pragma once

#include "ssl/observers/diagnostics.h"
#include "ssl/trainer.h"
#include "tools/cli/outset.h"
#include "tools/cluster/team.h"

namespace conmatch {

class Preparation {
 public:
  Preparation(Team& team, Device& device, DType precision, Outset outset);

  // Once the ranks are connected. `bytes` are this rank's share of the memory.
  void fit_budget(const std::function<size_t()>& bytes);

  bool is_timed() const { return outset_.timed; }
  const Settings& settings() const { return settings_; }
  Learner& learner() { return *learner_; }
  const Cadence& cadence() const { return *cadence_; }
  const Diagnostics::Options& diagnostics() const { return *diagnostics_; }
  const Table& fingerprints() const { return fingerprints_; }
  std::string notices;

 private:
  void build(const Table& table);
  int steps_in(double seconds, size_t bytes);

  Team& team_;
  Device& device_;
  DType precision_;
  Outset outset_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();

  Dataset data_;
  Table fingerprints_;
  Start start_;
  Settings settings_;
  std::unique_ptr<Learner> learner_;
  std::unique_ptr<Cadence> cadence_;
  std::unique_ptr<Diagnostics::Options> diagnostics_;
};

}  // namespace conmatch
