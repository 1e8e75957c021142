#include "tools/cli/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "tools/cli/printing.h"

namespace conmatch {
namespace {

int terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(bool is_rank0) : is_rank0_(is_rank0), terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::start(Learner& learner, std::string opening) {
  line_.emplace(learner);
  opening_ = std::move(opening);
}

void Progress::on_message(const Message& message) {
  if (message.kind == Message::kAlert && !is_rank0_) return;
  clear();
  print_message(message);
}

void Progress::on_stage(const Stage& stage) {
  if (!is_rank0_) return;
  print_status("{}", std::exchange(opening_, ""));
  line_.value().on_stage(stage);
  judged_ = warned_;
}

void Progress::warn_if_endless(int step) {
  if (judged_ || line_.value().seconds_timed(step) < 2) return;
  judged_ = true;
  const double left = line_.value().seconds_left(step);
  warned_ = left > 86400;
  if (warned_)
    warn("at this pace the run takes about ", duration(left),
         "; --time 30m fits a whole schedule into half an hour");
}

void Progress::on_step(int step) {
  if (!is_rank0_) return;
  const auto now = Clock::now();
  StatusLine& line = line_.value();
  line.on_step(step);
  warn_if_endless(step);
  if (!terminal_ || now - drawn_ < std::chrono::milliseconds(100)) return;
  drawn_ = now;
  const std::string words = line.status(step);
  const int room = terminal_width() - 1;  // A line that wraps cannot be drawn over.
  const int width = std::clamp(room - 3 - static_cast<int>(words.size()), 0, 30);
  const std::string bar =
      fmt::format("[{:<{}}] {}", std::string(int64_t{width} * step / line.steps(), '='), width, words);
  print_status("\r{:.{}}\033[K", bar, room);
  has_bar_ = true;
}

void Progress::on_report(const Report& report) {
  if (!is_rank0_) return;
  line_.value().on_report(report);
  if (terminal_ && !report.evaluation) return;
  clear();
  print_status("{}\n", line_.value().status(report));
}

void Progress::clear() {
  if (has_bar_.exchange(false)) fputs("\r\033[K", stderr);
}

}  // namespace conmatch
