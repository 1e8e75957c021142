#include "tools/cli/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace conmatch {
namespace {

int terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string duration(double seconds) {
  const auto whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

Progress::Progress(int steps, std::string opening)
    : steps_(steps), horizon_(steps), opening_(std::move(opening)), terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::on_stage(const Stage& stage) {
  fmt::print(stderr, "{}", std::exchange(opening_, ""));
  stage_ = stage.name;
  horizon_ =
      stage.unlabeled_rows ? stage.steps : steps_;  // such a stage comes first, with a batch of its own
  first_step_ = 0;
  judged_ = warned_;
}

void Progress::on_step(int step) {
  const auto now = Clock::now();
  if (first_step_ == 0) {
    first_step_ = step;
    started_ = now;
  }
  if (!judged_ && step > first_step_ && now - started_ > std::chrono::seconds(2)) {
    judged_ = true;
    const double left = seconds_each(step) * (steps_ - step);
    warned_ = left > 86400;
    if (warned_)
      warn(text("at this pace the run takes about ", duration(left),
                "; --time 30m fits a whole schedule into half an hour"));
  }
  if (!terminal_ || now - drawn_ < std::chrono::milliseconds(100)) return;
  drawn_ = now;
  const std::string words = status(step);
  const int room = terminal_width() - 1;  // a line that wraps cannot be drawn over
  const int width = std::clamp(room - 3 - static_cast<int>(words.size()), 0, 30);
  const std::string bar =
      fmt::format("[{:<{}}] {}", std::string(int64_t{width} * step / steps_, '='), width, words);
  fmt::print(stderr, "\r{:.{}}\033[K", bar, room);
}

void Progress::on_report(const Report& report) {
  for (const auto& [name, value] : report.means) {
    if (name == "loss") loss_ = value;
  }
  if (terminal_ && !report.evaluation) return;
  clear();
  const std::string score =
      report.evaluation ? fmt::format("  accuracy {:.2f}%", report.evaluation->accuracy) : "";
  fmt::print(stderr, "{}{}\n", status(report.step), score);
}

double Progress::seconds_each(int step) const {
  return std::chrono::duration<double>(Clock::now() - started_).count() / (step - first_step_);
}

std::string Progress::status(int step) const {
  std::string words = fmt::format("{}/{}  {}", step, steps_, stage_);
  if (!std::isnan(loss_)) words += fmt::format("  loss {:.3f}", loss_);
  if (step <= first_step_) return words;
  const double each = seconds_each(step);
  return words + fmt::format("  {:.1f} steps/s  {} left{}", 1 / each, duration(each * (horizon_ - step)),
                             horizon_ < steps_ ? " in this stage" : "");
}

void Progress::clear() const {
  if (terminal_ && first_step_ > 0) fputs("\r\033[K", stderr);
}

}  // namespace conmatch
