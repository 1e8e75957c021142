#include "ssl/run/run_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/csv.h"
#include "engine/collectives.h"
#include "ssl/config/recipes.h"
#include "ssl/config/run_config.h"
#include "ssl/config/schema.h"
#include "ssl/observers/measures.h"
#include "ssl/run/checkpoint.h"
#include "ssl/run/model_file.h"

namespace conmatch {
namespace {

constexpr const char* kDamaged = "checkpoint.damaged.safetensors";
constexpr const char *kLabelsAlone = "labels_alone_accuracy", *kPropagated = "propagated_accuracy";
constexpr const char *kCvAccuracy = "cv_accuracy", *kCvLabels = "cv_labels",
                     *kCvCalibration = "cv_calibration";
constexpr const char* kFittedTemperature = "temperature";

Row interval_row(const std::array<double, 2>& interval) {
  return {rounded(interval[0]), rounded(interval[1])};
}

Scalars scores_of(const Evaluation& evaluation) {
  Scalars scores;
  const auto add = [&](const char* name, std::optional<double> value) {
    if (value) scores.emplace_back(name, rounded(*value));
  };
  add("accuracy", evaluation.accuracy);
  add("top5_accuracy", evaluation.top5_accuracy);
  add("softmax_auc", evaluation.softmax_auc);
  add("confidence_auc", evaluation.confidence_auc);
  if (!evaluation.confident) return scores;
  add("confidence_precision", evaluation.confident->precision);
  add("confidence_recall", evaluation.confident->recall);
  add("confidence_f1", evaluation.confident->f1);
  return scores;
}

void add_to(Row& object, const Scalars& numbers) {
  for (const auto& [name, value] : numbers) object[name] = value;
}

// Restores the state from a checkpoint. Returns what is wrong with the file, or an empty string.
std::string try_checkpoint(const Path& checkpoint, const State& state) {
  try {
    read_checkpoint(checkpoint, state);
    return "";
  } catch (const NewerFormat&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

bool has_checkpoint(const Path& folder) {
  return exists(folder / kCheckpointFile) || exists(folder / kPreviousCheckpointFile) ||
         exists(folder / kDamaged);
}

// Restores the newest sound checkpoint, if any was saved. Returns true if it had to go back to the previous
// one.
bool restore(const Path& folder, const State& state) {
  const std::string first = has_checkpoint(folder) ? try_checkpoint(folder / kCheckpointFile, state) : "";
  if (first.empty()) return false;
  const std::string second = try_checkpoint(folder / kPreviousCheckpointFile, state);
  require(second.empty(), "no checkpoint to continue from: ", first, "; and ", second,
          ". To start again, choose another --out");
  warn(first, "; going back to the checkpoint before it");
  return true;
}

bool is_final_summary(const Path& folder, int steps) {
  if (!exists(folder / kSummaryFile)) return false;
  const Row summary = Row::parse(read_file(folder / kSummaryFile), nullptr, false);
  return summary.is_object() && summary.contains("step") && summary["step"] == steps;
}

bool is_readable(const Path& safetensors) try {
  Safetensors::read(safetensors);
  return true;
} catch (const Error&) {
  return false;
}

// A run whose checkpoints were deleted still counts as finished if its summary says so.
int steps_done_in(const Path& folder, const Learner& restored) {
  const bool finished = !has_checkpoint(folder) && is_final_summary(folder, restored.steps());
  return finished ? restored.steps() : restored.steps_done();
}

}  // namespace

Scalars metrics_of(const Report& report) {
  Scalars numbers{{"lr", rounded(report.lr)}};
  for (const auto& [name, value] : report.means) numbers.emplace_back(name, rounded(value));
  if (report.evaluation) std::ranges::copy(scores_of(*report.evaluation), std::back_inserter(numbers));
  return numbers;
}

Config RunFolder::stored_config(const Path& folder) {
  if (exists(folder / kConfigFile)) {
    Config config = read_config(folder / kConfigFile);
    require(config.contains("record"), (folder / kConfigFile).string(),
            " was not written by conmatch; choose another --out");
    return config;
  }
  for (const char* file : kRunFiles) {
    require(!exists(folder / file) || is_empty(folder / file), folder.string(), " holds a ", file, " but no ",
            kConfigFile, "; choose another --out");
  }
  return {};
}

RunFolder::RunFolder(const RunLock& lock, Learner& learner, const Settings& settings,
                     const Table& fingerprints, std::vector<Message>& notes)
    : folder_(lock.folder),
      learner_(learner),
      settings_(settings),
      record_{{"version", CONMATCH_VERSION},
              {"device", learner.state().device().backend().name()},
              {"threads", text(threads())},
              {"ranks", text(ranks_of(learner.state().device()).count)}},
      metrics_(folder_ / kMetricsFile) {
  record_.insert(fingerprints.begin(), fingerprints.end());
  Config stored = stored_config(folder_);
  if (stored.empty()) return;
  require_same_run(folder_, settings, fingerprints);
  for (const auto& [key, before] : stored["record"]) {
    if (!record_.contains(key) || record_[key] == before) continue;
    notes.push_back({Message::kNote, text(key, " was ", before, " and is now ", record_[key])});
  }
  for (const char* key :
       {kLabelsAlone, kPropagated, kCvAccuracy, kCvLabels, kCvCalibration, kFittedTemperature})
    record_.insert(stored["record"].extract(key));
  resume();
}

void RunFolder::record(const HeadStart& start) {
  if (const std::optional<FrozenScores>& scores = start.scores) {
    record_[kLabelsAlone] = text(rounded(scores->labels_alone));
    record_[kPropagated] = text(rounded(scores->propagated));
  }
  if (const std::optional<Validation>& validation = start.validation) {
    record_[kCvAccuracy] = text(rounded(validation->accuracy));
    record_[kCvLabels] = text(validation->labels);
    record_[kCvCalibration] = measure_calibration(validation->probability, validation->right).dump();
    record_[kFittedTemperature] = text(rounded(validation->temperature));
  }
}

std::optional<double> RunFolder::recorded(const char* key) const {
  if (!record_.contains(key)) return std::nullopt;
  return std::strtod(record_.at(key).c_str(), nullptr);
}

std::optional<FrozenScores> RunFolder::frozen_scores() const {
  const std::optional<double> alone = recorded(kLabelsAlone);
  const std::optional<double> propagated = recorded(kPropagated);
  return alone && propagated ? std::optional(FrozenScores{*alone, *propagated}) : std::nullopt;
}

void RunFolder::keep_labels_alone(const std::optional<Evaluation>& evaluation) {
  create_directories(folder_ / kLabelsAloneFolder);
  write_network(folder_ / kLabelsAloneFolder / kModelFile, learner_);
  if (evaluation) record_.emplace(kLabelsAlone, text(rounded(evaluation->accuracy)));
  write_config();
}

std::optional<double> RunFolder::labels_alone_accuracy() const { return recorded(kLabelsAlone); }

void RunFolder::require_same_run(const Path& folder, const Settings& settings, const Table& fingerprints) {
  Config stored = stored_config(folder);
  if (stored.empty()) return;
  // A setting that is newer than the run was at its default.
  Table now = settings.resolved();
  for (const auto& [key, value] : settings.changed()) stored[""].emplace(key, "not set");
  std::erase_if(stored[""], [](const auto& setting) { return is_mutable_on_resume(setting.first); });
  const std::string differences = differences_between(stored[""], now, " and is now ");
  require(differences.empty(), folder.string(), " holds a run with other settings (", differences,
          "); choose another --out");

  Table& before = stored["record"];
  Table parts = fingerprints;
  parts.erase("data_checksum");
  for (Table* table : {&before, &parts}) table->emplace("init_weights", "none");
  const std::string changes = differences_between(before, parts, " and is now ");
  require(changes.empty() && before["data_checksum"] == fingerprints.at("data_checksum"), folder.string(),
          " holds a run on other data than is now in ", now["data"].empty() ? "memory" : now["data"], " (",
          changes.empty() ? "its checksum differs" : changes, "); choose another --out");
}

int RunFolder::peek(const Path& folder, const Learner& learner) {
  restore(folder, learner.state());
  return steps_done_in(folder, learner);
}

void RunFolder::resume() {
  went_back_ = restore(folder_, learner_.state());
  const int step = steps_done_in(folder_, learner_);
  finished_ = step == learner_.steps();
  require(!finished_ || has_checkpoint(folder_) || exists(folder_ / kModelFile), folder_.string(),
          " is finished, but has neither its model nor a checkpoint; to train again, choose another --out");
  saved_metrics_bytes_ = metrics_.read_rows(step, [&](const Row& row) {
    if (row.contains("accuracy")) accuracy_ = row["accuracy"].get<double>();
    best_accuracy_ = std::max(best_accuracy_, accuracy_);
  });
}

void RunFolder::discard_unsaved() {
  // A damaged checkpoint is set aside, or the next save would make it the previous one.
  if (went_back_ && exists(folder_ / kCheckpointFile)) rename(folder_ / kCheckpointFile, folder_ / kDamaged);
  if (saved_metrics_bytes_ && !finished_) metrics_.cut_to(*saved_metrics_bytes_);
}

std::vector<std::string> RunFolder::lost_results() const {
  std::vector<std::string> lost;
  if (!is_readable(folder_ / kModelFile)) lost.emplace_back(kModelFile);
  if (learner_.groups().contains(kEstimator) && !is_readable(folder_ / kEstimatorFile))
    lost.emplace_back(kEstimatorFile);
  const bool had_reference = finished_ && Settings(settings_).get(setting::kDefaultsVersion) > 1;
  if (had_reference && !is_readable(folder_ / kReferenceFile)) lost.emplace_back(kReferenceFile);
  if (!exists(folder_ / kSplitFile)) lost.emplace_back(kSplitFile);
  if (finished_ && !is_final_summary(folder_, learner_.steps())) lost.emplace_back(kSummaryFile);
  return lost;
}

void RunFolder::rebuild(const std::vector<std::string>& files, const std::optional<Evaluation>& evaluation) {
  for (const std::string& name : files) {
    const Path path = folder_ / name;
    if (exists(path)) rename(path, Path(path).replace_extension(".damaged" + path.extension().string()));
  }
  for (const std::string& name : files) {
    if (name == kModelFile) write_model(folder_, learner_, settings_, recorded(kFittedTemperature));
    if (name == kEstimatorFile) write_estimator(folder_, learner_, settings_);
    if (name == kSplitFile) write_split();
    if (name == kSummaryFile)
      write_summary({.step = learner_.steps(), .stage = "", .lr = 0, .means = {}, .evaluation = evaluation});
  }
}

void RunFolder::write_config() {
  const Table& plans = learner_.state().device().backend().plans.chosen;
  write_file(folder_ / kConfigFile,
             settings_.to_toml() + toml_table("record", record_) + toml_table("plans", plans));
  if (!exists(folder_ / kSplitFile)) write_split();
}

void RunFolder::write_split() {
  const Dataset& data = learner_.data();
  const bool files = std::ranges::any_of(data.train.paths, [](const auto& path) { return !path.empty(); });
  std::string split = files ? "index,label,class,path\n" : "index,label\n";
  for (const int i : learner_.labeled()) {
    const int label = data.train.labels[i];
    split +=
        text(i, ",", label,
             files ? text(",", csv_text(data.classes[label]), ",", csv_text(data.train.paths[i])) : "", "\n");
  }
  write_file(folder_ / kSplitFile, split);
}

void RunFolder::on_report(const Report& report) {
  Row row{{"step", report.step}, {"stage", report.stage}};
  add_to(row, metrics_of(report));
  metrics_.append_row(row);
  if (!report.evaluated) return;
  write_config();  // Evaluation has chosen kernels of its own.
  write_model(folder_, learner_, settings_, recorded(kFittedTemperature));
  write_summary(report);
}

void RunFolder::write_summary(const Report& report) {
  Row summary{{"step", report.step}, {"accuracy", nullptr}};
  if (report.evaluation) {
    accuracy_ = rounded(report.evaluation->accuracy);
    add_to(summary, scores_of(*report.evaluation));
    summary["accuracy_interval"] = interval_row(report.evaluation->accuracy_interval());
    summary["balanced_accuracy"] = rounded(report.evaluation->balanced_accuracy());
    if (const auto auc = report.evaluation->strong_softmax_auc) summary["strong_softmax_auc"] = rounded(*auc);
    if (const auto auc = report.evaluation->strong_confidence_auc)
      summary["strong_confidence_auc"] = rounded(*auc);
  }
  best_accuracy_ = std::max(best_accuracy_, accuracy_);
  summary["best_accuracy"] = best_accuracy_ ? Row(*best_accuracy_) : Row();
  if (const std::optional<double> alone = labels_alone_accuracy()) summary[kLabelsAlone] = *alone;
  if (const std::optional<FrozenScores> frozen = frozen_scores()) summary[kPropagated] = frozen->propagated;
  if (const std::optional<double> accuracy = recorded(kCvAccuracy)) {
    summary[kCvAccuracy] = *accuracy;
    summary["cv_interval"] =
        interval_row(wilson_interval(*accuracy, static_cast<int>(recorded(kCvLabels).value_or(1))));
  }
  summary["ms_per_step"] = report.speed ? Row(rounded(report.speed->ms_per_step)) : Row();
  summary["images_per_s"] = report.speed ? Row(rounded(report.speed->images_per_s)) : Row();
  summary["device"] = record_["device"];
  summary["version"] = record_["version"];
  write_file(folder_ / kSummaryFile, summary.dump(2) + "\n");
}

// The checkpoint comes last: whatever it counts as done is on the disk before it.
void RunFolder::on_save() {
  finish_saving();
  saving_ = std::async(std::launch::async, [this, state = learner_.state().save()]() mutable {
    metrics_.sync();
    write_checkpoint(folder_ / kCheckpointFile, folder_ / kPreviousCheckpointFile, std::move(state));
  });
}

void RunFolder::on_step(int) {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    finish_saving();
}

void RunFolder::finish_saving() {
  if (saving_.valid()) saving_.get();
}

}  // namespace conmatch
