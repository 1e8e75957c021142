#include "tools/cli/status_line.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/cli/printing.h"

namespace conmatch {

StatusLine::StatusLine(Learner& learner) {
  for (const Stage& stage : learner.stages()) {
    steps_ += stage.steps;
    if (steps_ > learner.steps_done() && stage.steps > 0)
      costs_.push_back({steps_, learner.step_cost(stage)});
  }
}

void StatusLine::on_stage(const Stage& stage) {
  stage_ = stage.name;
  first_step_ = 0;
}

void StatusLine::on_step(int step) {
  if (first_step_ != 0) return;
  first_step_ = step;
  started_ = std::chrono::steady_clock::now();
}

void StatusLine::on_report(const Report& report) {
  for (const auto& [name, value] : report.means) {
    if (name == "loss") loss_ = value;
  }
}

double StatusLine::seconds_timed(int step) const {
  if (step <= first_step_) return 0;
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
}

// The present pace is scaled by the cost of each later stage's steps.
double StatusLine::seconds_left(int step) const {
  const auto present = std::ranges::lower_bound(costs_, step, {}, &StageCost::end);
  double cost = 0;
  int done = step;
  for (auto stage = present; stage != costs_.end(); ++stage) {
    cost += (stage->end - done) * stage->cost;
    done = stage->end;
  }
  return seconds_each(step) * cost / present->cost;
}

std::string StatusLine::status(int step) const {
  std::string words = fmt::format("{}/{}  {}", step, steps_, stage_);
  if (!std::isnan(loss_)) words += fmt::format("  loss {:.3f}", loss_);
  if (step <= first_step_) return words;
  return words +
         fmt::format("  {:.1f} steps/s  {} left", 1 / seconds_each(step), duration(seconds_left(step)));
}

std::string StatusLine::status(const Report& report) const {
  const std::string score =
      report.evaluation ? fmt::format("  accuracy {:.2f}%", report.evaluation->accuracy) : "";
  return status(report.step) + score;
}

std::string opening_lines(const Learner& learner, Table settings, int ranks) {
  const Backend& backend = learner.state().device().backend();
  std::string lines = fmt::format(
      "{} on {} ({} parameters); {} of {} images labeled{}; {}{} in {}\n", settings["method"],
      learner.model_name(), learner.parameters().count(), learner.labeled().size(),
      learner.data().train.size(), learner.streams() ? ", streamed" : "",
      ranks > 1 ? text(ranks, " ranks, each on ") : "",
      backend.is_cuda() ? backend.name() : fmt::format("{} threads of the {}", threads(), backend.name()),
      settings["precision"]);
  if (const int done = learner.steps_done(); done > 0)
    lines += fmt::format("continuing from step {}\n", done);
  return lines;
}

}  // namespace conmatch
