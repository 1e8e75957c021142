// What every method inherits: replay equals eager, resumed equals unbroken, and devices agree.
#include <utility>

#include "ssl/checkpoint.h"
#include "ssl/trainer.h"
#include "tests/support/support.h"
#include "tests/support/textures.h"
#include "tools/bench/op_table.h"

namespace conmatch {
namespace {

// Nine steps: ConMatch-P has three of each stage, so that each is replayed.
struct Run final : Observer {
  static Table settings_for(const std::string& method) {
    return {{"method", method},   {"model", "wrn-10-1"}, {"labels", "8"},        {"batch", "2"},
            {"mu", "1"},          {"steps", "9"},        {"encoder_steps", "3"}, {"estimator_steps", "3"},
            {"threshold", "0.3"}, {"ramp", "4"},

            {"log_every", "1"},   {"eval_every", "100"}, {"save_every", "100"}};
  }

  Run(Device& device, const std::string& method, DType precision, const Dataset& data = textures())
      : settings(settings_for(method)), learner(device, data, precision, settings) {}

  static const Dataset& textures() {
    static const Dataset data = make_texture_dataset(16, 4, 8);
    return data;
  }

  bool train() { return conmatch::train(learner, Cadence(settings, learner.steps()), {this}); }
  void train_eagerly() {
    for (const Stage& stage : learner.stages()) {
      for (int i = 0; i < stage.steps; ++i) learner.step(stage);
    }
    learner.meter().start_reading()();
  }

  void on_step(int done) override { step = done; }
  void on_report(const Report& report) override { reports.push_back(report); }
  bool wants_stop() const override { return step == stop_at; }

  Settings settings;
  Learner learner;
  int step = 0, stop_at = -1;
  std::vector<Report> reports;
};

// A run's state at the end of each of its stages.
std::vector<Arrays> states_by_stage(Learner& learner) {
  std::vector<Arrays> states;
  for (const Stage& stage : learner.stages()) {
    for (int i = 0; i < stage.steps; ++i) learner.step(stage);
    states.push_back(learner.state().save());
  }
  return states;
}

void check_losses(const Readings& got, const Readings& want, double tolerance) {
  REQUIRE(got.size() == want.size());
  for (size_t k = 0; k < want.size(); ++k) {
    if (!want[k].first.starts_with("loss")) continue;
    INFO(want[k].first);
    CHECK(std::abs(got[k].second - want[k].second) <= tolerance * std::max(1.0, want[k].second));
  }
}

TEST_SUITE("training") {
  TEST_CASE("replay equals eager") {
    Device device(open_tested());
    for (const MethodEntry& method : methods()) {
      INFO(std::string(method.name));
      Run eager(device, method.name, device.backend().fastest_type()),
          replayed(device, method.name, device.backend().fastest_type());
      eager.train_eagerly();
      REQUIRE(replayed.train());
      CHECK(replayed.learner.steps_done() == 9);
      CHECK((eager.learner.state().save() == replayed.learner.state().save()));
    }
    CHECK(device.backend().plans.dropped.empty());
  }

  TEST_CASE("resumed equals unbroken") {
    Device device(open_tested());
    const TemporaryFolder folder;
    const DType precision = device.backend().fastest_type();
    for (const MethodEntry& method : methods()) {
      INFO(std::string(method.name));
      Run unbroken(device, method.name, precision);
      REQUIRE(unbroken.train());
      Arrays state;
      for (const int stop_at : {2, 3, 5, -1}) {
        Run part(device, method.name, precision);
        if (!state.empty()) read_checkpoint(folder.path / "new", part.learner.state());
        part.stop_at = stop_at;
        CHECK(part.train() == (stop_at < 0));
        write_checkpoint(folder.path / "new", folder.path / "old", part.learner.state());
        state = part.learner.state().save();
      }
      CHECK((state == unbroken.learner.state().save()));
    }
  }

  TEST_CASE("in fp32, ConMatch-P's losses follow those of the CPU's plain kernels through all stages") {
    Device device(open_tested()), reference(open_plain_cpu());
    Run got(device, "conmatch-p", DType::kF32), want(reference, "conmatch-p", DType::kF32);
    got.train(), want.train();
    REQUIRE(got.reports.size() == 9);
    for (size_t step = 0; step < 9; ++step)
      check_losses(got.reports[step].means, want.reports[step].means, 1e-3);
  }

  // Rounding can flip a pseudo-label, and two runs then part ways. So each step starts from the same state.
  TEST_CASE("in bf16, each of its steps matches the CPU's within rounding, and the first matches fp32") {
    Device device(open_tested()), reference(open_plain_cpu());
    Run got(device, "conmatch-p", DType::kBf16), want(reference, "conmatch-p", DType::kBf16);
    Run exact(reference, "conmatch-p", DType::kF32);
    const auto step = [](Run& run, size_t stage) {
      run.learner.step(run.learner.stages()[stage]);
      return run.learner.meter().start_reading()();
    };
    for (size_t i = 0; i < 9; ++i) {
      got.learner.state().restore(want.learner.state().save());
      const Readings losses = step(got, i / 3);
      check_losses(losses, step(want, i / 3), 0x1p-6);
      if (i == 0) check_losses(losses, step(exact, 0), 0x1p-6);
    }
  }

  TEST_CASE("each stage changes what it trains and nothing else") {
    Device device(open_tested());
    Run run(device, "conmatch-p", device.backend().fastest_type());
    const Arrays initial = run.learner.state().save();
    const std::vector<Arrays> after = states_by_stage(run.learner);
    const auto changes = [](const Arrays& from, const Arrays& to, const char* prefix) {
      return std::ranges::any_of(from, [&](const auto& entry) {
        return entry.first.starts_with(prefix) && entry.second != to.at(entry.first);
      });
    };
    for (const char* part : {"network/live", "network/average", "network/velocity", "flexmatch"}) {
      INFO(std::string(part));
      CHECK(changes(initial, after[0], part));
      CHECK(!changes(after[0], after[1], part));
      CHECK(changes(after[1], after[2], part));
    }
    CHECK(!changes(initial, after[0], "estimator"));
    CHECK(changes(after[0], after[1], "estimator/live/features.linear.weight"));
    CHECK(changes(after[1], after[2], "estimator/live/features.linear.weight"));
  }

  TEST_CASE("the labels outside the split play no part") {
    Device device(open_tested());
    Run honest(device, "conmatch-p", device.backend().fastest_type());
    Dataset scrambled = Run::textures();
    const std::vector<int>& kept = honest.learner.labeled();
    // Swap labels outside the split until the split itself is unmoved.
    int swaps = 0;
    for (int i = 0; i < scrambled.train.size(); ++i) {
      const int label = std::exchange(scrambled.train.labels[i], (scrambled.train.labels[i] + 1) % 4);
      const bool same_split = std::ranges::count(kept, i) == 0 && choose_labeled(scrambled, 8, 0) == kept;
      same_split ? void(++swaps) : void(scrambled.train.labels[i] = label);
    }
    REQUIRE(swaps > 0);
    Run other(device, "conmatch-p", device.backend().fastest_type(), scrambled);
    honest.train_eagerly(), other.train_eagerly();
    CHECK((honest.learner.state().save() == other.learner.state().save()));
  }

  TEST_CASE("a captured step may not touch the host, nor run over a live tensor") {
    Device device(open_tested());
    const Tensor x = Tensor::from_host<float>(device, {2}, {1, 2});
    CHECK((x + 1).read() == std::vector<float>{2, 3});
    CHECK_FAILS(device.capture([&] { (void)x.read(); })(), "inside a captured step");
    const auto replay = device.capture([&] { x.copy_from(x + 1); });
    replay(), replay();
    CHECK(x.read() == std::vector<float>{3, 4});
    const Tensor squatter = x + 1;
    CHECK_FAILS(replay(), "would be overwritten");
  }
}

}  // namespace
}  // namespace conmatch
