// From the settings that a user gave to a learner: the weights to start from, the data, and under a time
// budget the defaults and the number of steps.
#pragma once

#include "ssl/observers/diagnostics.h"
#include "ssl/pretrained.h"
#include "ssl/trainer.h"
#include "tools/cli/request.h"
#include "tools/cluster/team.h"

namespace conmatch {

class Preparation {
 public:
  // `stored` are the settings of the run that is continued, if there is one.
  Preparation(Team& team, Device& device, DType precision, const TrainRequest& request, Table given,
              const Table& stored);

  // Once the ranks are connected. `bytes` are this rank's share of the memory.
  void fit_budget(const std::function<size_t()>& bytes);

  const Settings& settings() const { return settings_; }
  Learner& learner() { return *learner_; }
  const Cadence& cadence() const { return *cadence_; }
  const Diagnostics::Options& diagnostics() const { return *diagnostics_; }
  const Table& fingerprints() const { return fingerprints_; }
  std::string notices;

 private:
  // With the given settings over those of `defaults_`. A sketch only tells its stages.
  void build(std::optional<int> steps, bool sketch = false);
  double steps_in(double seconds, size_t bytes);

  Team& team_;
  Device& device_;
  DType precision_;
  Table given_;
  std::string defaults_;   // a recipe's name, or "" for the paper's settings
  bool climbs_ = false;    // to larger defaults, as far as the time allows
  bool measures_ = false;  // the steps are yet to be chosen
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();

  std::optional<Pretrained> pretrained_;
  Dataset data_;
  Table fingerprints_;
  Start start_;
  Settings settings_;
  std::unique_ptr<Learner> learner_;
  std::unique_ptr<Cadence> cadence_;
  std::unique_ptr<Diagnostics::Options> diagnostics_;
};

}  // namespace conmatch
