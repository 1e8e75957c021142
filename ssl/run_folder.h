// A run on disk. Nothing is written until the first step has run, so a command that is refused leaves no
// trace.
#pragma once

#include <future>

#include "ssl/trainer.h"

namespace conmatch {

class RunFolder final : public Observer {
 public:
  // The config.toml of the run in `folder`: settings in "", then "plans" and "record". Empty if a new run can
  // start there.
  static Config stored_config(const Path& folder);

  // Continues the run in `folder`, if there is one, from its last checkpoint. Throws if the settings or the
  // data would give another result. `notice` hears of lesser changes.
  RunFolder(Path folder, Learner& learner, const Dataset& data, const Settings& settings,
            const std::function<void(const std::string&)>& notice);

  bool finished() const { return finished_; }
  // Of the last evaluation.
  double accuracy() const { return accuracy_; }

  void on_stage(const Stage&) override { write_config(); }
  void on_report(const Report& report) override;
  // Takes a copy of the state. Another thread writes it, and a failure there is thrown by the next of these
  // two.
  void on_save() override;
  void on_step(int) override;
  void finish_saving();

 private:
  void lock();
  void require_same_run(Config stored, const std::function<void(const std::string&)>& notice) const;
  void resume();
  void write_config();

  Path folder_;
  Learner& learner_;
  const Dataset& data_;
  const Settings& settings_;
  Table record_;  // facts about the run that are not settings
  std::shared_ptr<FILE> metrics_;
  bool finished_ = false;
  double accuracy_ = 0, best_accuracy_ = 0;
  std::future<void> saving_;
};

}  // namespace conmatch
