#include "ssl/run/rank_run.h"

#include "engine/collectives.h"
#include "kernels/backend_choice.h"
#include "kernels/host_limits.h"
#include "ssl/config/lengthening.h"
#include "ssl/config/schema.h"
#include "ssl/inference/reference.h"
#include "ssl/observers/collapse_warnings.h"
#include "ssl/run/start_keeper.h"

namespace conmatch {

RankRun::RankRun(const SessionOptions& options, ProcessGroup& group, ObserverList& observers, Access access)
    : options_(options), group_(group), observers_(observers) {
  // A failure here must reach the guard before the members are destroyed, for that could wait for other
  // ranks.
  group_.guard([&] {
    Config stored;
    if (owns_folder()) {
      if (access == kWrite) lock_ = std::make_unique<RunLock>(options.out);
      if (access == kReadOnly) RunLock::require_writable(options.out);
      stored = RunFolder::stored_config(options.out);
    }
    const Table resumed =
        parse_toml(group_.broadcast(toml_table("run", stored[""])), "the run's settings")["run"];
    Config config = config_over_recipe(options.recipe, options.settings);
    Settings choices(config[""]);
    open_device(choices.get(setting::kDevice));

    // A run keeps the precision and the kernels that it began with.
    Backend& backend = device_->backend();
    std::string precision = choices.get(setting::kPrecision);
    if (precision == "auto" && resumed.contains("precision")) precision = resumed.at("precision");
    precision_ = precision_of(precision, backend);
    backend.plans.chosen = stored.contains("plans") ? stored["plans"] : config["plans"];

    RunConfig run_config(options.recipe, options.settings, resumed);
    run_config.given["precision"] = name_of(precision_);
    run_config.resize.use_cache = access == kWrite;
    run_config.images = options.given;
    for (auto& [key, value] : run_config.given) {
      // A path that does not exist may be a data set's name.
      if (is_path_setting(key) && exists(Path(value)))
        value = absolute(Path(value)).lexically_normal().string();
    }
    builder_ =
        std::make_unique<LearnerBuilder>(group_, *device_, precision_, std::move(run_config), options.data);
    if (group_.place.ranks.count > 1) require_same_on_all_ranks();
    connection_ = group_.connect(*device_);
  });
}

// Each rank takes the GPU of its local rank, unless the launcher shows it only its own.
void RankRun::open_device(const std::string& choice) {
  const RankInfo& info = group_.place;
  local_world_size_ = group_.local_world_size();
  if (info.ranks.count > 1) {
    std::string mask;
    for (const int cpu : allowed_cpus()) mask += text(" ", cpu);
    share_threads(group_.count_local_ranks_with(text(std::hash<std::string>()(mask))), local_world_size_);
  }
  const int gpus = info.ranks.count > 1 && (choice == "auto" || choice == "cuda") ? count_cuda_devices() : 0;
  if (options_.backend) {
    device_ = std::make_unique<Device>(options_.backend());
  } else if (gpus > 0) {
    device_ =
        std::make_unique<Device>(open_cuda(gpus == 1 && info.launcher != "--gpus" ? 0 : info.local.rank));
  } else {
    std::vector<Message> notes;
    device_ = std::make_unique<Device>(open_backend(choice, &notes));
    keep_notes(notes);
  }
  const Backend& backend = device_->backend();
  require(!backend.is_cuda() || backend.bytes_free() > 0, backend.name(),
          " is too full to train on; stop the programs that use it, which nvidia-smi lists, or choose ",
          "another GPU with --device cuda:N");
}

size_t RankRun::bytes_free() const {
  const Backend& backend = device_->backend();
  return backend.bytes_free() / (backend.is_cuda() ? 1 : local_world_size_);
}

void RankRun::keep_notes(const std::vector<Message>& notes) {
  if (group_.is_rank0()) observers_.notes.insert(observers_.notes.end(), notes.begin(), notes.end());
}

void RankRun::require_same_on_all_ranks() {
  Table facts = built().settings.resolved();
  std::erase_if(facts,
                [](const auto& fact) { return is_path_setting(fact.first) || fact.first == "device"; });
  facts.merge(Table(builder_->fingerprints()));
  facts.insert({{"version", CONMATCH_VERSION}, {"processor", device_->backend().is_cuda() ? "GPU" : "CPU"}});
  const Table of_rank0 =
      parse_toml(group_.broadcast(toml_table("facts", facts)), "rank 0's settings")["facts"];
  const std::string differences = differences_between(of_rank0, facts, " on rank 0, but ", " here");
  require(differences.empty(), "the ranks got different settings: ", differences);
  group_.broadcast("");
}

void RankRun::fit_time_budget() {
  cache_ = std::make_unique<AutotuneCache>(device_->backend());
  builder_->fit_time_budget([this] { return bytes_free(); });
  keep_notes(notes_on_unused(options_.settings, built().settings.resolved()));
  keep_notes(builder_->notes);
}

void RankRun::prepare() {
  if (prepared_) return;
  fit_time_budget();
  Learner& learner = built().learner;
  if (lock_) {
    std::vector<Message> notes;
    folder_ = std::make_unique<RunFolder>(*lock_, learner, built().settings, builder_->fingerprints(), notes);
    keep_notes(notes);
    observers_.accuracy = folder_->accuracy();
  }
  finished_before_ = group_.broadcast(folder_ && folder_->finished() ? "finished" : "") == "finished";
  prepared_ = true;
  // A step that was timed is known to fit.
  if (!finished_before_ && !builder_->step_times) built().require_fit(bytes_free());
  // Only rank 0 has read the run's own checkpoint, and the others get its state below.
  const std::string from = built().settings.resolved()[setting::kFrom.key];
  if (!from.empty() && group_.is_rank0() && !finished_before_ && learner.steps_done() == 0)
    restore_to_lengthen(from, builder_->fingerprints(), learner.state());
  group_.broadcast("");  // No rank has refused the run.
  if (folder_) folder_->discard_unsaved();
  for (const auto& [name, tensor] : learner.state().all()) broadcast(tensor);
  if (folder_) frozen_scores_ = folder_->frozen_scores();
  if (finished_before_ || learner.steps_done() > 0 || !built().transfer.propagates) return;
  const HeadStart start = builder_->start_head();
  frozen_scores_ = start.scores;
  if (folder_) folder_->record(start);
  for (const auto& [name, tensor] : learner.state().all()) broadcast(tensor);
}

// Rank 0 finds and writes the files, but evaluation and the EMA model's statistics take all ranks.
std::vector<std::string> RankRun::rebuild_lost_results() {
  const Learner& learner = built().learner;
  std::vector<std::string> lost = folder_ ? folder_->lost_results() : std::vector<std::string>();
  const std::string names = group_.broadcast(joined(lost));
  if (names.empty()) return {};
  learner.classifier();
  const std::optional<Evaluation> evaluation = finished_before_ ? learner.evaluate() : std::nullopt;
  if (folder_) folder_->rebuild(lost, evaluation);
  if (names.find(kReferenceFile) != names.npos)
    ReferenceKeeper(learner, folder_ ? options_.out : Path()).write();
  return lost;
}

RunResult RankRun::train() {
  Learner& learner = built().learner;
  const bool has_final_state = learner.steps_done() == learner.steps();
  if (finished_before_ || has_final_state) {
    RunResult result{RunResult::kAlreadyFinished, learner.steps(), observers_.accuracy, {}, frozen_scores_};
    if (folder_) result.labels_alone_accuracy = folder_->labels_alone_accuracy();
    if (finished_before_ && has_final_state) result.rebuilt = rebuild_lost_results();
    return result;
  }

  // The order matters. A checkpoint marks its step as done, so the RunFolder, which writes it, comes after
  // the others that write in the folder. The user's observers then find the files up to date.
  std::vector<Observer*> observers;
  std::unique_ptr<TensorBoard> board;
  if (folder_) board = std::make_unique<TensorBoard>(options_.out, learner.steps_done());
  std::optional<Diagnostics> diagnostics;
  if (!options_.out.empty()) {
    const Path folder = folder_ ? options_.out : Path();
    observers.push_back(
        &diagnostics.emplace(learner, built().intervals, built().diagnostics, folder, board.get()));
  }
  StartKeeper start_keeper(learner, folder_.get());
  ReferenceKeeper reference_keeper(learner, folder_ ? options_.out : Path());
  if (!options_.out.empty()) observers.insert(observers.end(), {&start_keeper, &reference_keeper});
  if (folder_) observers.insert(observers.end(), {board.get(), folder_.get()});
  observers.push_back(&observers_);
  CollapseWarnings collapse({learner.steps(), learner.unlabeled_rows(), learner.commonest_class()},
                            [](const std::string& words) { warn(words); });
  if (group_.is_rank0()) observers.insert(observers.end(), {&collapse, cache_.get()});

  const bool finished = conmatch::train(learner, built().intervals, observers);
  if (folder_) folder_->finish_saving();
  if (!finished) rebuild_lost_results();  // A run that stops before its first evaluation gets a model too.
  // A launcher kills all ranks once one exits, so none returns before the save is done.
  group_.broadcast("");
  const std::optional<double> accuracy = folder_ ? folder_->accuracy() : observers_.accuracy;
  return {finished ? RunResult::kFinished : RunResult::kStopped,
          learner.steps_done(),
          accuracy,
          {},
          frozen_scores_,
          folder_ ? folder_->labels_alone_accuracy() : std::nullopt};
}

RunPlan RankRun::plan() {
  constexpr double kSecondsToMeasure = 2;
  fit_time_budget();
  Learner& learner = built().learner;
  const Dataset& data = learner.data();
  RunPlan plan{};
  plan.settings = built().settings.to_toml();
  plan.device = device_->backend().name();
  plan.image_shape = data.train.image_shape();
  plan.classes = static_cast<int>(data.classes.size());
  plan.train_images = data.train.size();
  plan.labeled_images = static_cast<int>(learner.labeled().size());
  plan.test_images = data.test.size();
  plan.parameters = learner.parameters().count();
  plan.steps = learner.steps();
  if (owns_folder()) {
    RunFolder::require_same_run(options_.out, built().settings, builder_->fingerprints());
    plan.steps_done = RunFolder::peek(options_.out, learner);
  }
  plan.steps_done = std::stoi(group_.broadcast(text(plan.steps_done)));

  for (const auto& [name, tensor] : learner.state().all()) plan.state_bytes += tensor.bytes();
  for (const auto& [name, group] : learner.groups())
    plan.state_bytes += group.parameters.flat().gradients.bytes();
  const ImageSet& stored = data.larger.size() > 0 ? data.larger : data.train;
  plan.image_bytes = learner.streams() ? 0 : stored.size() * stored.image_bytes();
  plan.step_bytes = static_cast<size_t>(learner.peak_step_memory().second);
  plan.free_bytes = bytes_free();
  if (plan.steps_done < plan.steps) {
    built().require_fit(plan.free_bytes);
    for (const auto& [name, tensor] : learner.state().all()) broadcast(tensor);
    const StepTimes times =
        builder_->step_times ? *builder_->step_times : builder_->measure(kSecondsToMeasure);
    plan.seconds = built().seconds_left(times, plan.steps_done) + builder_->embedding_seconds;
  }
  observers_.deliver_notes();
  return plan;
}

// If the checkpoints of a finished run were deleted, every rank reads the weights from its model file.
Classifier RankRun::classifier() {
  const Learner& learner = built().learner;
  if (!finished_before_ || learner.steps_done() == learner.steps()) return learner.classifier();
  if (!saved_model_)
    saved_model_ = std::make_unique<Model>(ModelFile::read(options_.out), *device_, precision_);
  return saved_model_->classifier();
}

}  // namespace conmatch
