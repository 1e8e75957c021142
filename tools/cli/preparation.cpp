#include "tools/cli/preparation.h"

#include <algorithm>
#include <ranges>

#include "ssl/budget.h"
#include "ssl/recipes.h"

namespace conmatch {
namespace {

constexpr const char *kDefaultTime = "30m", *kFineTune = "fine-tune";

// The defaults, from small to large, each with the steps at which the next would still have enough.
struct Rung {
  const char* recipe;
  double outgrown_at;
};
constexpr Rung kLadder[] = {{"quick", 150'000}, {"medium", 400'000}, {"", INFINITY}};

std::string value_in(const Table& table, const std::string& key) {
  return table.contains(key) ? table.at(key) : "";
}

}  // namespace

Preparation::Preparation(Team& team, Device& device, DType precision, const TrainRequest& request,
                         Table given, const Table& stored)
    : team_(team), device_(device), precision_(precision), given_(std::move(given)) {
  const bool plain = request.recipe.empty(), continues = !stored.empty();
  require<UsageError>(!request.settings.contains("time") || !request.settings.contains("steps"),
                      "--time chooses the steps, so it cannot go with --steps");
  if (request.settings.contains("time")) given_.erase("steps");
  if (request.settings.contains("steps")) given_.erase("time");
  // A run from before there were time budgets continues at the paper's length.
  if (plain && !given_.contains("steps") && (!continues || stored.contains("time")))
    given_.emplace("time", kDefaultTime);
  const bool timed = !value_in(given_, "time").empty() && !given_.contains("steps");
  if (timed) seconds_in(given_["time"]);

  Fit fit;
  if (const std::string init = value_in(given_, "init"); !init.empty()) {
    pretrained_ = Pretrained::read(init);
    const std::string& model = given_.emplace("model", pretrained_->model).first->second;
    require<UsageError>(model == pretrained_->model, init, " holds a ", pretrained_->model, ", not a ",
                        model);
    if (!pretrained_->whitening.empty()) given_.emplace("whitening", pretrained_->whitening);
    if (pretrained_->side > 0) fit.default_side = pretrained_->side;
    fit.channels = pretrained_->channels;
  }

  climbs_ = timed && plain && !pretrained_ && !given_.contains("defaults");
  defaults_ = given_.contains("defaults") ? given_["defaults"]
              : plain && pretrained_      ? kFineTune
              : climbs_                   ? kLadder[0].recipe
                                          : "";
  if (timed && continues) given_["steps"] = value_in(stored, "steps");
  if (climbs_ && continues) defaults_ = value_in(stored, "defaults");
  measures_ = timed && !continues;

  Settings of_data(given_);
  data_ = load_data(requested_data(of_data, fit));
  if (team.leads()) list_skipped(data_);
  fingerprints_ = data_.fingerprints();
  if (pretrained_)
    start_ = pretrained_->start_for(data_), fingerprints_["init_weights"] = pretrained_->fingerprint();
  if (!start_.normalization) start_.normalization = data_.normalization();
  if (pretrained_ && pretrained_->imagenet && data_.train.height < 64 && !given_.contains("size"))
    notices += "note: ImageNet weights do much better on larger images; try --size 64 or more\n";
  if (data_.test.size() == 0)
    notices += "note: there is no test set, so no accuracy; --holdout 0.2 would keep one back\n";
  build(measures_ ? std::optional(1 << 20) : std::nullopt);
}

void Preparation::build(std::optional<int> steps, bool sketch) {
  Table table = defaults_.empty() ? given_ : recipe_named(defaults_).settings_with(given_);
  if (steps) table["steps"] = text(*steps);
  if (sketch) table["stream"] = "true";  // spares a copy of the images
  table["defaults"] = defaults_;
  learner_.reset();
  settings_ = Settings(table);
  use_run_settings(settings_);
  use_device_settings(settings_, device_.backend());
  learner_ = std::make_unique<Learner>(device_, data_, precision_, settings_, start_);
  cadence_ = std::make_unique<Cadence>(settings_, learner_->steps());
  diagnostics_ = std::make_unique<Diagnostics::Options>(settings_);
  settings_.reject_unknown();
}

// Stages differ in speed, and their shares depend on the run's length, so the length is found by bisection.
double Preparation::steps_in(double seconds, size_t bytes) {
  const auto agreed = [&](double own) { return std::stod(team_.broadcast(text(own))); };
  learner_->require_fit(bytes);
  const Pace pace = Pace::of(*learner_, std::clamp(seconds / 50, 0.2, 10.0), agreed);
  const double left =
      seconds - agreed(std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count());
  const auto [fastest, slowest] = std::ranges::minmax(pace.step | std::views::values);
  const auto steps_at = [](double time, double each) { return std::clamp(time / each, 1.0, 1e9); };
  double fits = steps_at(left - 5 * pace.evaluation, slowest + pace.evaluation / 5000),
         too_many = steps_at(left, fastest);
  while (too_many > 1.03 * fits + 1) {
    const double middle = std::sqrt(fits * too_many);
    build(static_cast<int>(middle), true);
    (pace.seconds_for(*learner_, *cadence_) <= left ? fits : too_many) = middle;
  }
  return fits;
}

void Preparation::fit_budget(const std::function<size_t()>& bytes) {
  if (!measures_) return;
  const double seconds = seconds_in(given_["time"]);
  double steps = steps_in(seconds, bytes());
  for (const Rung* rung = kLadder; climbs_ && steps > rung->outgrown_at;) {
    defaults_ = (++rung)->recipe;
    build(1 << 20);
    steps = steps_in(seconds, bytes());
  }
  const double grain = std::pow(10, std::max(0.0, std::floor(std::log10(steps)) - 1));  // two digits
  build(static_cast<int>(std::floor(steps / grain) * grain));
  notices += text(learner_->steps(), " steps fit in ", given_["time"],
                  defaults_.empty() ? "" : text(", with the defaults of the recipe '", defaults_, "'"), "\n");
  if (learner_->steps() < 100)
    notices +=
        "warning: that is too few to learn from; allow more --time, or choose a smaller --size or --model\n";
}

}  // namespace conmatch
