#include "tools/cli/preparation.h"

#include <algorithm>

#include "ssl/budget.h"

namespace conmatch {

Preparation::Preparation(Team& team, Device& device, DType precision, Outset outset)
    : team_(team), device_(device), precision_(precision), outset_(std::move(outset)) {
  const std::optional<Pretrained>& pretrained = outset_.pretrained;
  Settings of_data(outset_.given);
  data_ = load_data(requested_data(of_data, outset_.fit));
  if (team.leads()) list_skipped(data_);
  fingerprints_ = data_.fingerprints();
  if (pretrained) {
    start_ = pretrained->start_for(data_);
    fingerprints_["init_weights"] = pretrained->fingerprint();
  }
  if (!start_.normalization) start_.normalization = data_.normalization();
  if (pretrained && pretrained->imagenet && data_.train.height < 64 && !outset_.given.contains("size"))
    notices += "note: ImageNet weights do much better on larger images; try --size 64 or more\n";
  if (data_.test.size() == 0)
    notices += "note: there is no test set, so no accuracy; --holdout 0.2 would keep one back\n";
  build(outset_.settings());
}

void Preparation::build(const Table& table) {
  learner_.reset();
  settings_ = Settings(table);
  use_run_settings(settings_);
  use_device_settings(settings_, device_.backend());
  learner_ = std::make_unique<Learner>(device_, data_, precision_, settings_, start_);
  cadence_ = std::make_unique<Cadence>(settings_, learner_->steps());
  diagnostics_ = std::make_unique<Diagnostics::Options>(settings_);
  settings_.reject_unknown();
}

int Preparation::steps_in(double seconds, size_t bytes) {
  const auto agreed = [&](double own) { return std::stod(team_.broadcast(text(own))); };
  learner_->require_fit(bytes);
  const Pace pace = Pace::of(*learner_, std::clamp(seconds / 50, 0.2, 10.0), agreed);
  const double left =
      seconds - agreed(std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count());
  return pace.steps_in(left, cadence_->evaluate, [&](int steps) {
    Table sketch = outset_.settings(steps);
    sketch["stream"] = "true";  // spares a copy of the images
    build(sketch);
    return pace.seconds_for(*learner_, *cadence_);
  });
}

void Preparation::fit_budget(const std::function<size_t()>& bytes) {
  if (!outset_.timed) return;
  const std::string& time = outset_.given.at("time");
  std::string& defaults = outset_.defaults;
  int steps = steps_in(seconds_in(time), bytes());
  while (outset_.climbs && defaults_after(defaults, steps) != defaults) {
    defaults = defaults_after(defaults, steps);
    build(outset_.settings());
    steps = steps_in(seconds_in(time), bytes());
  }
  build(outset_.settings(steps));
  notices += text(learner_->steps(), " steps fit in ", time,
                  defaults.empty() ? "" : text(", with the defaults of the recipe '", defaults, "'"), "\n");
  if (learner_->steps() < 100)
    notices +=
        "warning: that is too few to learn from; allow more --time, or choose a smaller --size or --model\n";
}

}  // namespace conmatch
