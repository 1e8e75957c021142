// `conmatch train`
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "engine/distributed/process_group.h"
#include "ssl/config/run_config.h"
#include "ssl/observers/diagnostics.h"
#include "ssl/run/session.h"
#include "tools/cli/commands.h"
#include "tools/cli/printing.h"
#include "tools/cli/progress.h"
#include "tools/cluster/start_ranks.h"
#include "tools/cluster/stop_signals.h"

namespace conmatch {
namespace {

// Turns a signal into a wish to stop, which ends the run with a checkpoint.
class Signals final : public Observer {
 public:
  bool wants_stop() const override { return caught_signal() != 0; }

  // Returns the exit status, which is the same on all ranks whichever of them got the signal.
  static int exit_status(ProcessGroup& group) {
    const auto any = [](const std::vector<std::string>& signals) { return std::ranges::max(signals); };
    return 128 + std::stoi(group.exchange(text(caught_signal()), any));
  }
};

RankInfo rank_info_for(TrainRequest& request) {
  RankInfo launched = rank_info_from_environment();
  if (request.gpus == 0) return launched;
  const std::string device = Settings(request.settings).get(setting::kDevice);
  require<UsageError>(launched.ranks.count == 1, "--gpus starts ranks, and ", launched.launcher,
                      " has done so already");
  require<UsageError>(device == "auto" || device == "cuda", "--gpus cannot go with --device ", device,
                      "; choose GPUs with CUDA_VISIBLE_DEVICES, and start ranks on CPUs with mpirun");
  request.settings["device"] = "cuda";
  return request.gpus > 1 ? start_ranks(request.gpus) : launched;
}

void print_time_to_accuracy(const TimeToAccuracy& target) {
  if (!target.step) return fmt::print("no evaluation reached {}%\n", target.accuracy);
  fmt::print("{}% was reached at step {}{}\n", target.accuracy, *target.step,
             target.seconds ? ", after " + duration(*target.seconds) : "");
}

std::string change(double points) {
  return fmt::format("{} {:.2f} points", points < 0 ? "lost" : "gained", std::abs(points));
}

void print_gain(const FrozenScores& frozen, double accuracy, bool is_fine_tuned) {
  fmt::print("the labels alone give {:.2f}%; the unlabeled images {}\n", frozen.labels_alone,
             change(frozen.propagated - frozen.labels_alone));
  if (is_fine_tuned) fmt::print("fine-tuning then {}\n", change(accuracy - frozen.propagated));
}

// A run of 0.1.0 has none of these in its summary.
void print_intervals(const Path& out, int test_images) {
  if (!exists(out / kSummaryFile)) return;
  const nlohmann::json summary = nlohmann::json::parse(read_file(out / kSummaryFile), nullptr, false);
  if (summary.contains("accuracy_interval")) {
    print_interval(summary["accuracy_interval"], summary.at("balanced_accuracy"), test_images);
  } else if (summary.contains("cv_accuracy")) {
    const std::array<double, 2> interval = summary.at("cv_interval");
    fmt::print("cross-validation on the labels gives {:.2f}%, with a 95% interval of {:.1f}% to {:.1f}%\n",
               summary["cv_accuracy"].get<double>(), interval[0], interval[1]);
  }
}

void print_result(const RunResult& result, const Path& out, Settings settings, int test_images) {
  if (result.status == RunResult::kStopped) {
    return print_status("\nstopped and saved at step {}; the same command continues\n", result.step);
  }
  if (result.status == RunResult::kAlreadyFinished) {
    print_status("{} is finished; {}\n", out.string(),
                 result.rebuilt.empty() ? "nothing was changed"
                                        : "rebuilt from its checkpoint: " + joined(result.rebuilt));
  }
  if (result.frozen && result.accuracy) {
    print_gain(*result.frozen, *result.accuracy, !TransferOptions(settings).is_frozen);
  } else if (result.labels_alone_accuracy && result.accuracy) {
    fmt::print("the supervised start gave {:.2f}%; the rest of the run {}\n", *result.labels_alone_accuracy,
               change(*result.accuracy - *result.labels_alone_accuracy));
  }
  print_intervals(out, test_images);
  fmt::print("{} after {} steps; the model is {}\n",
             result.accuracy ? fmt::format("accuracy {:.2f}%", *result.accuracy) : "done", result.step,
             (out / kModelFile).string());
  const double target = Diagnostics::Options(settings).target_accuracy;
  if (target > 0) print_time_to_accuracy(TimeToAccuracy::read(out, target));
}

// The figures are comments, so that the output as a whole is a recipe.
void print_plan(const RunPlan& plan) {
  const auto mib = [](size_t bytes) {
    return fmt::format("{:.0f} MiB", std::ceil(static_cast<double>(bytes) / 0x1p20));
  };
  fmt::print("{}\n", plan.settings);
  fmt::print("# data: {} classes; {} training images of {}, {} of them labeled; {} test images\n",
             plan.classes, plan.train_images, plan.image_shape, plan.labeled_images, plan.test_images);
  fmt::print("# network: {} parameters, on the {}\n", plan.parameters, plan.device);
  fmt::print("# memory: about {} for a step, {} for the state and {} for the images; {} are free\n",
             mib(plan.step_bytes), mib(plan.state_bytes), mib(plan.image_bytes), mib(plan.free_bytes));
  if (plan.steps_done == plan.steps) return fmt::print("# time: none, since the run is finished\n");
  fmt::print("# time: about {} for {} steps{}\n", duration(plan.seconds), plan.steps - plan.steps_done,
             plan.steps_done > 0 ? text(", resuming from step ", plan.steps_done) : "");
}

}  // namespace

int train_command(TrainRequest request) {
  require<UsageError>(!request.out.empty() || request.dry_run,
                      "--out is required, and must name a folder; see conmatch train --help");
  require<UsageError>(request.recipe.empty() || !request.settings.contains("from"),
                      "--from takes its run's settings, so it cannot go with --recipe");
  require<UsageError>(!config_over_recipe(request.recipe, request.settings)[""]["data"].empty(),
                      "--data is required; see conmatch train --help");
  const RankInfo rank_info = rank_info_for(request);
  const bool is_rank0 = rank_info.ranks.rank == 0;
  Signals signals;
  Progress progress(is_rank0);
  const ScopeExit erase_bar([&] { progress.clear(); });
  Session session({.out = request.out,
                   .recipe = request.recipe,
                   .settings = request.settings,
                   .rank_info = rank_info,
                   .timeout = request.timeout > 0 ? request.timeout : kDefaultTimeout});
  session.add_observer(signals);
  session.add_observer(progress);
  if (request.dry_run) {
    const RunPlan plan = session.dry_run();
    if (is_rank0) print_plan(plan);
    return 0;
  }

  session.prepare();
  catch_stop_signals();  // Until now there was nothing to save, so a signal could end the process at once.
  Learner& learner = session.learner();
  std::string opening = opening_lines(learner, session.settings().resolved(), rank_info.ranks.count);
  if (request.timeout > 0 && rank_info.ranks.count == 1)
    opening += "note: --timeout has no effect on a single rank\n";
  progress.start(learner, opening);
  const RunResult result = session.train();
  progress.clear();
  if (is_rank0) print_result(result, request.out, session.settings(), learner.data().test.size());
  return result.status == RunResult::kStopped ? Signals::exit_status(session.process_group()) : 0;
}

}  // namespace conmatch
