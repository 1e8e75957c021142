// A Session is one run from start to finish: its defaults, data, time budget, resuming, training and saving.
// docs/api.md shows how to use it.
//
// It sends what it has to say to its observers, and never forks or sets a signal handler. In a lone process
// it never prints or exits, and every failure is an exception. Among several ranks a failure prints its cause
// and ends the process, since unwinding could wait for the others.
#pragma once

#include "engine/distributed/rank_info.h"
#include "ssl/inference/predictor.h"
#include "ssl/trainer.h"
#include "ssl/transfer/head_start.h"

namespace conmatch {

class ProcessGroup;

struct SessionOptions {
  Path out{};     // The run in this folder is resumed, or a new one starts. If it is empty, nothing is saved.
  Path recipe{};  // This is a built-in recipe's name, or a TOML file.
  Table settings{};               // These are as in docs/settings.md, and win over the recipe's.
  std::optional<Dataset> data{};  // This takes the place of the setting `data`.
  std::function<std::unique_ptr<Backend>()> backend{};  // This takes the place of the setting `device`.
  RankInfo rank_info{};                                 // Each rank makes the same calls on its own session.
  int timeout = kDefaultTimeout;  // Ranks give up after so many seconds without progress.
  // These images take the place of the setting `data`, and unlike a Dataset are read by the other settings.
  // They must outlive the session.
  const GivenData* given = nullptr;
};

struct RunResult {
  enum Status {
    kFinished,
    kAlreadyFinished,  // No step was left to do.
    kStopped,          // An observer stopped the run, which was saved and can be resumed.
  };

  Status status;
  int step;                        // So many steps are done.
  std::optional<double> accuracy;  // This is the last evaluation's, in percent.
  std::vector<std::string>
      rebuilt{};  // These files of a finished run were lost, and have been written again.
  std::optional<FrozenScores> frozen{};  // A run that starts from label propagation has these.
  std::optional<double>
      labels_alone_accuracy{};  // This is that of `frozen`, or of a saved run's supervised start.
};

// What a run would do.
struct RunPlan {
  std::string settings;  // These are all resolved settings, as TOML.
  std::string device, image_shape;
  int classes, train_images, labeled_images, test_images;
  int64_t parameters;
  // The state, the images on the device and the largest step need about so many bytes on each rank.
  size_t state_bytes, image_bytes, step_bytes, free_bytes;
  int steps, steps_done;
  double seconds;  // The steps that are left should take about so long.
};

class Session {
 public:
  // This only checks the options. The work starts with the first call that needs it.
  explicit Session(SessionOptions options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // The observer must outlive the session. Observers are called in the order in which they were added, and
  // after the run's own files have been written. If one wants to stop on any rank, all ranks stop after the
  // same step.
  void add_observer(Observer& observer);

  // Does all that comes before the first step: it locks the folder, loads the data, fits the steps to the
  // time budget, resumes, and checks the memory. The calls below do this themselves if need be.
  void prepare();
  // Trains until the end, or until an observer wants to stop. After a stop or a failure it can be called
  // again.
  RunResult train();
  // Times a few steps, and writes nothing. It throws where `prepare` would, but ignores the lock on the
  // folder. No other call may come before it.
  RunPlan dry_run();

  // These use the present EMA weights. `evaluate` returns nothing without a test set.
  Classifier classifier();
  std::optional<Evaluation> evaluate();
  std::vector<LabeledFile> predict(const std::vector<Path>& sources);

  // These only load the data and build the learner. `prepare` replaces the learner of a run with a time
  // budget, and a failure of `prepare` or `train` destroys it.
  Learner& learner();
  const Settings& settings();
  ProcessGroup& process_group();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Returns the settings that a run with this data would resolve, before any time budget. It builds the learner
// on the CPU and takes no step. Unlike a Session, it ignores settings that the method does not have.
Settings resolve_settings(const Table& given, const Dataset& data);

}  // namespace conmatch
