#include "tools/python/training.h"

#include "ssl/run/run_folder.h"
#include "ssl/run/session.h"
#include "tools/cli/status_line.h"

namespace conmatch::python {
namespace {

// Tells Python what a session does, and stops it when Python has raised or the callback asks for that.
class Reporter final : public Observer {
 public:
  explicit Reporter(Call& call) : call_(call) {}

  void start(Session& session) {
    Learner& learner = session.learner();
    line_.emplace(learner);
    std::istringstream lines(opening_lines(learner, session.settings().resolved(), 1));
    for (std::string line; std::getline(lines, line);) call_.post({Message::kInfo, line});
  }

  void on_message(const Message& message) override { call_.post(message); }
  void on_stage(const Stage& stage) override { line_.value().on_stage(stage); }
  bool wants_stop() const override { return is_asked_to_stop_ || call_.has_raised(); }

  void on_step(int step) override {
    StatusLine& line = line_.value();
    line.on_step(step);
    call_.post({Message::kProgress, line.status(step), static_cast<double>(step) / line.steps()});
    call_.poll();
  }

  void on_report(const Report& report) override {
    line_.value().on_report(report);
    if (report.evaluated) call_.post({Message::kInfo, line_.value().status(report)});
    call_.with_listener([&](nb::handle listener) {
      nb::dict row;
      row["step"] = report.step;
      row["steps"] = line_.value().steps();
      row["stage"] = to_str(report.stage);
      for (const auto& [name, value] : metrics_of(report)) row[to_str(name)] = value;
      is_asked_to_stop_ |= nb::cast<bool>(listener.attr("report")(row));
    });
  }

 private:
  Call& call_;
  std::optional<StatusLine> line_;
  bool is_asked_to_stop_ = false;
};

}  // namespace

void train_in(const Path& out, const Images& images, const Path& recipe, const PythonTable& settings,
              nb::handle listener) {
  Table table = to_table(settings);
  table["data"] = images.source();
  Call call(listener);
  call.run([&] {
    Reporter reporter(call);
    Session session({.out = out, .recipe = recipe, .settings = table, .given = images.given()});
    session.add_observer(reporter);
    session.prepare();
    reporter.start(session);
    call.defer_exceptions();
    const RunResult result = session.train();
    if (result.status == RunResult::kAlreadyFinished)
      call.post({Message::kInfo, out.string() + " is finished"});
    if (result.status == RunResult::kStopped) {
      session.classifier();  // This brings the EMA model's statistics up to date.
      write_model(out, session.learner(), session.settings());
      call.post({Message::kInfo, text("stopped at step ", result.step)});
    }
    const nb::gil_scoped_acquire acquire;
    nb::setattr(listener, "has_model", nb::bool_(true));
  });
}

}  // namespace conmatch::python
