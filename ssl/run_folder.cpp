#include "ssl/run_folder.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/collectives.h"
#include "ssl/checkpoint.h"
#include "ssl/model_file.h"

namespace conmatch {
namespace {

using json = nlohmann::ordered_json;

constexpr const char *kConfig = "config.toml", *kMetrics = "metrics.jsonl", *kSummary = "summary.json";
constexpr const char *kCheckpoint = "checkpoint.safetensors", *kPrevious = "checkpoint.previous.safetensors";
constexpr const char* kDamaged = "checkpoint.damaged.safetensors";

// These leave the weights as they are, so they may change when a run continues.
const std::set<std::string> kFreeSettings{"data",      "unlabeled",  "device",
                                          "log_every", "eval_every", "save_every"};

// Six digits are all that a mean of floats has.
double rounded(double value) { return std::stod(text(value)); }

void add_scores(json& object, const Evaluation& evaluation) {
  object["accuracy"] = rounded(evaluation.accuracy);
  if (evaluation.top5_accuracy) object["top5_accuracy"] = rounded(*evaluation.top5_accuracy);
  if (evaluation.softmax_auc) object["softmax_auc"] = rounded(*evaluation.softmax_auc);
  if (evaluation.confidence_auc) object["confidence_auc"] = rounded(*evaluation.confidence_auc);
  if (!evaluation.confident) return;
  object["confidence_precision"] = rounded(evaluation.confident->precision);
  object["confidence_recall"] = rounded(evaluation.confident->recall);
  object["confidence_f1"] = rounded(evaluation.confident->f1);
}

}  // namespace

Config RunFolder::stored_config(const Path& folder) {
  if (!exists(folder)) return {};
  require(is_directory(folder), folder.string(), " is a file; --out names a folder");
  if (exists(folder / kConfig)) {
    Config config = read_toml(folder / kConfig);
    require(config.contains("record"), (folder / kConfig).string(),
            " was not written by conmatch; choose another --out");
    return config;
  }
  for (const char* file : {kMetrics, kSummary, kCheckpoint, kPrevious, "model.safetensors", "split.csv"}) {
    require(!exists(folder / file) || is_empty(folder / file), folder.string(), " holds a ", file, " but no ",
            kConfig, "; choose another --out");
  }
  return {};
}

RunFolder::RunFolder(Path folder, Learner& learner, const Dataset& data, const Settings& settings,
                     const std::function<void(const std::string&)>& notice)
    : folder_(std::move(folder)),
      learner_(learner),
      data_(data),
      settings_(settings),
      record_{{"version", CONMATCH_VERSION},
              {"device", learner.state().device().backend().name()},
              {"threads", text(threads())},
              {"ranks", text(ranks_of(learner.state().device()).count)},
              {"data_checksum", text(data.checksum())}} {
  record_.merge(data.fingerprints());
  const Config stored = stored_config(folder_);
  if (stored.empty()) return;
  lock();
  require_same_run(stored, notice);
  resume();
}

// The lock is on the open file, so it ends with the process, however that ends.
void RunFolder::lock() {
  FILE* file = fopen((folder_ / kMetrics).c_str(), "a");
  require(file != nullptr, "cannot write in ", folder_.string(), ": ", std::strerror(errno));
  metrics_.reset(file, fclose);
  require(flock(fileno(file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK,
          "another process is training in ", folder_.string());
}

void RunFolder::require_same_run(Config stored, const std::function<void(const std::string&)>& notice) const {
  Table now = settings_.in_force();
  for (const std::string& key : kFreeSettings) stored[""].erase(key);
  const std::string differences = differences_between(stored[""], now, " and is now ");
  require(differences.empty(), folder_.string(), " holds a run with other settings (", differences,
          "); choose another --out");
  Table& before = stored["record"];
  const std::string changes = differences_between(before, data_.fingerprints(), " and is now ");
  require(changes.empty() && before["data_checksum"] == record_.at("data_checksum"), folder_.string(),
          " holds a run on other data than is now in ", now["data"], " (",
          changes.empty() ? "its checksum differs" : changes, "); choose another --out");
  for (const auto& [key, value] : record_) {
    if (before.contains(key) && before[key] != value)
      notice(text(key, " was ", before[key], " and is now ", value));
  }
}

void RunFolder::resume() {
  const Path newest = folder_ / kCheckpoint, previous = folder_ / kPrevious, damaged = folder_ / kDamaged;
  const bool saved = exists(newest) || exists(previous) || exists(damaged);
  const auto trouble_with = [&](const Path& checkpoint) -> std::string {
    try {
      read_checkpoint(checkpoint, learner_.state());
      return "";
    } catch (const NewerFormat&) {
      throw;
    } catch (const Error& error) {
      return error.what();
    }
  };
  if (const std::string first = saved ? trouble_with(newest) : ""; !first.empty()) {
    const std::string second = trouble_with(previous);
    require(second.empty(), "no checkpoint to continue from: ", first, "; and ", second,
            ". To start again, choose another --out");
    warn(first, "; going back to the checkpoint before it");
    if (exists(newest)) rename(newest, damaged);  // or it would replace the good one
  }

  // Lines after the checkpoint will be written again. A run whose checkpoints were deleted may be finished.
  int step = learner_.steps_done();
  if (!saved && exists(folder_ / kSummary)) {
    const json summary = json::parse(read_file(folder_ / kSummary), nullptr, false);
    if (summary.is_object() && summary.value("step", 0) == learner_.steps()) step = learner_.steps();
  }
  finished_ = step == learner_.steps();
  std::istringstream lines(read_file(folder_ / kMetrics));
  size_t kept = 0;
  for (std::string line; std::getline(lines, line) && !lines.eof(); kept += line.size() + 1) {
    const json row = json::parse(line, nullptr, false);
    if (!row.is_object() || row.value("step", INT_MAX) > step) break;
    accuracy_ = row.value("accuracy", accuracy_);
    best_accuracy_ = std::max(best_accuracy_, accuracy_);
  }
  if (!finished_) resize_file(folder_ / kMetrics, kept);
}

void RunFolder::write_config() {
  if (!metrics_) {
    std::error_code error;
    create_directories(folder_, error);
    require(!error, "cannot make the folder ", folder_.string(), ": ", error.message());
    lock();
    require(!exists(folder_ / kConfig), "another process has started a run in ", folder_.string());
  }
  const Table& plans = learner_.state().device().backend().plans.chosen;
  write_file(folder_ / kConfig,
             settings_.to_toml() + toml_table("record", record_) + toml_table("plans", plans));
  if (exists(folder_ / "split.csv")) return;
  std::string split = "index,label\n";
  for (const int i : learner_.labeled()) split += text(i, ",", data_.train.labels[i], "\n");
  write_file(folder_ / "split.csv", split);
}

void RunFolder::on_report(const Report& report) {
  json row{{"step", report.step}, {"stage", report.stage}, {"lr", rounded(report.lr)}};
  for (const auto& [name, value] : report.means) row[name] = rounded(value);
  if (report.evaluation) add_scores(row, *report.evaluation);
  const bool written = fputs((row.dump() + "\n").c_str(), metrics_.get()) >= 0 && fflush(metrics_.get()) == 0;
  require(written, "cannot write ", (folder_ / kMetrics).string(), ": ", std::strerror(errno));
  if (!report.evaluation) return;

  accuracy_ = row["accuracy"];
  best_accuracy_ = std::max(best_accuracy_, accuracy_);
  json summary{{"step", report.step}};
  add_scores(summary, *report.evaluation);
  summary["best_accuracy"] = best_accuracy_;
  summary["ms_per_step"] = report.speed ? json(rounded(report.speed->ms_per_step)) : json();
  summary["images_per_s"] = report.speed ? json(rounded(report.speed->images_per_s)) : json();
  summary["device"] = record_["device"];
  summary["version"] = record_["version"];
  write_config();  // evaluation has plans of its own
  write_model(folder_ / "model.safetensors", learner_, data_);
  write_file(folder_ / kSummary, summary.dump(2) + "\n");
}

// The checkpoint comes last: whatever it counts as done is on the disk before it.
void RunFolder::on_save() {
  finish_saving();
  saving_ = std::async(std::launch::async, [this, state = learner_.state().save()]() mutable {
    if (fsync(fileno(metrics_.get())) != 0)
      fail("cannot write ", (folder_ / kMetrics).string(), ": ", std::strerror(errno));
    write_checkpoint(folder_ / kCheckpoint, folder_ / kPrevious, std::move(state));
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
