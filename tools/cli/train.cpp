// `conmatch train`
#include <fmt/core.h>

#include <csignal>

#include "ssl/run_folder.h"
#include "tools/cli/commands.h"
#include "tools/cli/plan_cache.h"
#include "tools/cli/progress.h"

namespace conmatch {
namespace {

// SIGINT or SIGTERM ends the run after the step in hand, with a checkpoint.
class Signals final : public Observer {
 public:
  Signals() {
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int number) { received = number; });
  }
  bool wants_stop() const override { return received != 0; }

  static inline volatile std::sig_atomic_t received = 0;
};

}  // namespace

int train_command(const TrainRequest& request) {
  Config config = requested_config(request), stored = RunFolder::stored_config(request.out);
  Table& given = config[""];
  require<UsageError>(!given["data"].empty(), "--data is required; see conmatch train --help");
  require<UsageError>(!request.out.empty(), "--out must name a folder");
  for (const char* path : {"data", "unlabeled"}) {
    if (!given[path].empty()) given[path] = absolute(Path(given[path])).lexically_normal().string();
  }
  std::string notices;
  Device device(open_backend(given.emplace("device", "auto").first->second, notices));
  Backend& backend = device.backend();

  // A run keeps the precision and the plans that it began with.
  std::string& precision = given.emplace("precision", "auto").first->second;
  if (precision == "auto" && stored[""].contains("precision")) precision = stored[""]["precision"];
  const DType type = precision_of(precision, backend);
  precision = name_of(type);
  backend.plans.chosen = stored.contains("plans") ? stored["plans"] : config["plans"];

  Settings settings(given);
  const Dataset data = requested_data(settings);
  use_device_settings(settings, backend);
  PlanCache cache(backend);
  Learner learner(device, data, type, settings);
  const Cadence cadence(settings, learner.steps());
  settings.reject_unknown();

  RunFolder run(request.out, learner, data, settings,
                [&](const std::string& line) { notices += text("note: ", line, "\n"); });
  if (run.finished()) {
    fmt::print(stderr, "{} is finished; nothing was changed\n", request.out.string());
  } else {
    notices += fmt::format(
        "{} on {} ({} parameters); {} of {} images labeled; {} in {}\n", settings.in_force()["method"],
        learner.model_name(), learner.parameters().count(), learner.labeled().size(), data.train.size(),
        backend.is_cuda() ? backend.name() : fmt::format("{} threads of the {}", threads(), backend.name()),
        precision);
    if (const int done = learner.steps_done(); done > 0)
      notices += fmt::format("continuing from step {}\n", done);
    Signals signals;
    if (Progress progress(learner.steps(), notices);
        !train(learner, cadence, {&run, &progress, &signals, &cache})) {
      fmt::print(stderr, "\nstopped and saved at step {}; the same command continues\n",
                 learner.steps_done());
      return 128 + Signals::received;
    }
  }
  fmt::print("accuracy {:.2f}% after {} steps; the model is {}\n", run.accuracy(), learner.steps(),
             (request.out / "model.safetensors").string());
  return 0;
}

}  // namespace conmatch
