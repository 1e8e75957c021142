// `conmatch train`
#include <fmt/core.h>

#include <atomic>
#include <csignal>

#include "engine/collectives.h"
#include "ssl/health.h"
#include "ssl/run_folder.h"
#include "tools/cli/commands.h"
#include "tools/cli/plan_cache.h"
#include "tools/cli/progress.h"
#include "tools/cluster/team.h"

namespace conmatch {
namespace {

// A signal to any rank ends the run after the same step on all, with a checkpoint.
class Signals final : public Observer {
 public:
  explicit Signals(Team& team) : team_(team) {
    for (const int signal : {SIGINT, SIGTERM, SIGUSR1})
      std::signal(signal, [](int number) { received = number; });
  }
  void on_step(int) override {
    agreed = std::stoi(
        team_.exchange(text(int{received}), [](const auto& words) { return std::ranges::max(words); }));
  }
  bool wants_stop() const override { return agreed != 0; }

  int agreed = 0;

 private:
  Team& team_;
  static inline std::atomic<int> received = 0;
};

Placement placement_for(TrainRequest& request) {
  Placement place = placement_from_environment();
  if (request.gpus == 0) return place;
  const std::string device = request.settings.emplace("device", "auto").first->second;
  require<UsageError>(place.ranks.count == 1, "--gpus starts ranks, and ", place.launcher,
                      " has done so already");
  require<UsageError>(device == "auto" || device == "cuda", "--gpus cannot go with --device ", device,
                      "; choose cards with CUDA_VISIBLE_DEVICES, and start ranks on CPUs with mpirun");
  request.settings["device"] = "cuda";
  return request.gpus > 1 ? start_ranks(request.gpus) : place;
}

// Each rank takes the card of its place on the machine, unless the launcher shows it only its own.
std::unique_ptr<Backend> backend_for(const Placement& place, const std::string& choice,
                                     std::string& notices) {
  const int cards =
      place.ranks.count > 1 && (choice == "auto" || choice == "cuda") ? count_cuda_devices() : 0;
  if (cards > 0) return open_cuda(cards == 1 && place.launcher != "--gpus" ? 0 : place.local.rank);
  if (place.local.count > 1 && threads() == static_cast<int>(std::thread::hardware_concurrency()))
    set_threads(std::max(1, threads() / place.local.count));
  return open_backend(choice, notices);
}

void require_same_on_all_ranks(Team& team, Table facts) {
  for (const char* own : {"data", "unlabeled", "device"}) facts.erase(own);
  Table first = parse_toml(team.broadcast(toml_table("facts", facts)), "rank 0's settings")["facts"];
  const std::string differences = differences_between(first, facts, " on rank 0, but ", " here");
  require(differences.empty(), "the ranks got different settings: ", differences);
  team.broadcast("");
}

// Returns the signal that stopped it, or 0.
int train_with(Team& team, Learner& learner, const Cadence& cadence, RunFolder* run, PlanCache* cache,
               const std::string& opening) {
  Signals signals(team);
  Progress progress(learner.steps(), opening);
  Health health({learner.steps(), learner.unlabeled_rows(), learner.commonest_class()},
                std::bind_front(&Progress::warn, &progress));
  using Observers = std::vector<Observer*>;
  const bool done =
      train(learner, cadence,
            team.leads() ? Observers{&signals, run, &progress, &health, cache} : Observers{&signals});
  if (run != nullptr) run->finish_saving();
  return done ? 0 : signals.agreed;
}

// Only rank 0 has the run's folder.
int run_rank(Team& team, const TrainRequest& request, Config config) {
  Config stored = team.leads() ? RunFolder::stored_config(request.out) : Config();
  Table& given = config[""];
  std::string notices;
  Device device(backend_for(team.place, given.emplace("device", "auto").first->second, notices));
  Backend& backend = device.backend();

  // A run keeps the precision and the plans that it began with.
  const std::string kept = team.broadcast(stored[""]["precision"]);
  std::string& precision = given.emplace("precision", "auto").first->second;
  const DType type = precision_of(precision == "auto" && !kept.empty() ? kept : precision, backend);
  precision = name_of(type);
  backend.plans.chosen = stored.contains("plans") ? stored["plans"] : config["plans"];

  Settings settings(given);
  const Dataset data = requested_data(settings);
  use_device_settings(settings, backend);
  Learner learner(device, data, type, settings);
  const Cadence cadence(settings, learner.steps());
  settings.reject_unknown();
  if (team.place.ranks.count > 1) {
    Table facts = settings.in_force();
    facts.merge(data.fingerprints());
    facts.insert({{"version", CONMATCH_VERSION}, {"processor", backend.is_cuda() ? "GPU" : "CPU"}});
    require_same_on_all_ranks(team, facts);
  }
  const auto connection = team.connect(device);

  int signal = 0;
  std::optional<RunFolder> run;
  team.guard([&] {
    if (team.leads())
      run.emplace(request.out, learner, data, settings,
                  [&](const std::string& line) { notices += text("note: ", line, "\n"); });
    if (team.broadcast(run && run->finished() ? "finished" : "") == "finished") {
      if (run) fmt::print(stderr, "{} is finished; nothing was changed\n", request.out.string());
      return;
    }
    learner.require_fit(backend.bytes_free() / (backend.is_cuda() ? 1 : std::max(team.place.local.count, 1)));
    for (const auto& [name, tensor] : learner.state().all()) follow_first_rank(tensor);

    notices += fmt::format(
        "{} on {} ({} parameters); {} of {} images labeled; {}{} in {}\n", settings.in_force()["method"],
        learner.model_name(), learner.parameters().count(), learner.labeled().size(), data.train.size(),
        team.place.ranks.count > 1 ? text(team.place.ranks.count, " ranks, each on ") : "",
        backend.is_cuda() ? backend.name() : fmt::format("{} threads of the {}", threads(), backend.name()),
        precision);
    if (const int done = learner.steps_done(); done > 0)
      notices += fmt::format("continuing from step {}\n", done);
    PlanCache cache(backend);
    signal = train_with(team, learner, cadence, run ? &*run : nullptr, &cache, notices);
    team.broadcast(
        "");  // a launcher kills all ranks once one exits with a signal's status: the save comes first
  });

  if (run && signal != 0)
    fmt::print(stderr, "\nstopped and saved at step {}; the same command continues\n", learner.steps_done());
  if (run && signal == 0) {
    fmt::print("accuracy {:.2f}% after {} steps; the model is {}\n", run->accuracy(), learner.steps(),
               (request.out / "model.safetensors").string());
  }
  return signal != 0 ? 128 + signal : 0;
}

}  // namespace

int train_command(TrainRequest request) {
  require<UsageError>(!request.out.empty(), "--out must name a folder");
  require<UsageError>(!requested_config(request)[""]["data"].empty(),
                      "--data is required; see conmatch train --help");
  const Placement place = placement_for(request);
  Config config = requested_config(request);
  for (const char* key : {"data", "unlabeled"}) {
    if (std::string& path = config[""][key]; !path.empty())
      path = absolute(Path(path)).lexically_normal().string();
  }
  Team team(place, request.out, request.timeout);
  int status = 0;
  team.guard([&] { status = run_rank(team, request, config); });
  return status;
}

}  // namespace conmatch
