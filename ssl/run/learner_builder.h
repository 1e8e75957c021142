// A LearnerBuilder turns a RunConfig into a Learner. It loads the data, and fits the steps to a time budget.
#pragma once

#include "engine/distributed/process_group.h"
#include "ssl/config/run_config.h"
#include "ssl/observers/diagnostics.h"
#include "ssl/run/budget.h"
#include "ssl/transfer/head_start.h"

namespace conmatch {

// A learner and the settings that it resolved. The order of these members is the order of config.toml.
struct ConfiguredLearner {
  // `kernels` are the choices for the setting `plan`. If there are none, any name is accepted.
  ConfiguredLearner(Device& device, const Dataset& data, DType precision, const Table& given,
                    const Initialization& start, const std::vector<std::string>& kernels);

  // Throws unless the whole run fits in so many bytes.
  void require_fit(size_t bytes) { learner.require_fit(bytes, diagnostics.scored_sets(learner)); }
  // Returns the time of the steps and evaluations after the first `steps_done`.
  double seconds_left(const StepTimes& times, int steps_done = 0) const;
  int diagnosed_images() const;

  Settings settings;
  TransferOptions transfer;
  int cache_size;
  Learner learner;
  Intervals intervals;
  Diagnostics::Options diagnostics;
};

class LearnerBuilder {
 public:
  // Without `data`, it loads what the settings name. Throws a UsageError for a setting that is wrong or
  // unknown.
  LearnerBuilder(ProcessGroup& group, Device& device, DType precision, RunConfig config,
                 std::optional<Dataset> data);

  // Chooses the steps of a timed run, and builds its learner anew. The ranks must be connected.
  // `bytes_free` returns this rank's share of the memory.
  void fit_time_budget(const std::function<size_t()>& bytes_free);
  // Trains for about so many seconds to measure each stage, which spoils the learner.
  StepTimes measure(double seconds);

  // Fits the head by label propagation. Call it before the first step, if the settings ask for that.
  HeadStart start_head();

  bool is_timed() const { return config_.timed; }
  ConfiguredLearner& built() const { return *built_; }
  // These identify the data and the initial weights, so that a resumed run can be checked.
  const Table& fingerprints() const { return fingerprints_; }

  std::vector<Message> notes;           // These are for the user, once the run is known to start.
  std::optional<StepTimes> step_times;  // The time budget measured these.
  double embedding_seconds = 0;         // `start_head` should take about so long.

 private:
  DataRequest data_request(const Table& given) const;
  DataRequest choose_size();
  void load_larger_images(const Table& given);
  void note_on_start();
  void fit_embedding_budget(const std::string& time);
  double seconds_spent();
  void build(const Table& given);
  void sketch(Table given);
  Table timed_settings(int steps, const StepTimes& times, double seconds);
  double of_rank0(double value);
  int steps_in(double seconds, size_t bytes);

  ProcessGroup& group_;
  Device& device_;
  DType precision_;
  RunConfig config_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();

  Dataset data_;
  bool has_own_data_ = false;  // This says that a program has given the data, so there are no files to read.
  KnownFeatures known_features_;
  Table fingerprints_;
  Initialization start_;
  std::vector<std::string> left_over_;  // The network has no place for these pretrained tensors.
  std::unique_ptr<ConfiguredLearner> built_;
};

}  // namespace conmatch
