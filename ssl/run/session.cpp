#include "ssl/run/session.h"

#include "kernels/backend_choice.h"
#include "ssl/run/rank_run.h"

namespace conmatch {

class Session::Impl {
 public:
  explicit Impl(SessionOptions options) : options_(std::move(options)) {
    const bool has_data = options_.data || options_.given != nullptr ||
                          !config_over_recipe(options_.recipe, options_.settings)[""]["data"].empty();
    require<UsageError>(has_data, "a session needs the setting 'data', or a Dataset");
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    const MessageHandler handler = forward_messages();
    run_.reset();
    group_.reset();
  }

  ObserverList observers;

  // Calls `work` with the run, which is made first if need be. Meanwhile messages go to the observers.
  template <class Work>
  auto with_run(const Work& work, RankRun::Access access = RankRun::kWrite) {
    const MessageHandler handler = forward_messages();
    const Path rendezvous_folder = options_.out.empty() ? "." : options_.out;
    if (!group_)
      group_ = std::make_unique<ProcessGroup>(options_.rank_info, rendezvous_folder, options_.timeout);
    observers.group = group_.get();
    if (!run_) {
      observers.notes.clear();
      run_ = std::make_unique<RankRun>(options_, *group_, observers, access);
    }
    std::optional<std::invoke_result_t<Work, RankRun&>> result;
    group_->guard([&] { result.emplace(work(*run_)); });
    return std::move(result).value();
  }

  // A run that fails half-way cannot be trusted, so the next call starts again from its folder.
  template <class Work>
  auto with_prepared_run(const Work& work) {
    try {
      return with_run([&](RankRun& run) {
        run.prepare();
        return work(run);
      });
    } catch (...) {
      run_.reset();
      throw;
    }
  }

  RunPlan dry_run() {
    require(!run_, "dry_run must be a session's first call");
    const ScopeExit discard([this] { run_.reset(); });  // Timing has spoilt the learner.
    return with_run([](RankRun& run) { return run.plan(); }, RankRun::kReadOnly);
  }

 private:
  MessageHandler forward_messages() {
    return MessageHandler([this](const Message& message) { observers.on_message(message); });
  }

  SessionOptions options_;
  std::unique_ptr<ProcessGroup> group_;
  std::unique_ptr<RankRun> run_;
};

Session::Session(SessionOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}
Session::~Session() = default;

void Session::add_observer(Observer& observer) { impl_->observers.observers.push_back(&observer); }

void Session::prepare() {
  impl_->with_prepared_run([](RankRun&) { return true; });
}

RunResult Session::train() {
  return impl_->with_prepared_run([](RankRun& run) { return run.train(); });
}

RunPlan Session::dry_run() { return impl_->dry_run(); }

Classifier Session::classifier() {
  prepare();
  return impl_->with_run([](RankRun& run) { return run.classifier(); });
}

std::optional<Evaluation> Session::evaluate() {
  prepare();
  return impl_->with_run([](RankRun& run) -> std::optional<Evaluation> {
    const ImageSet& test = run.built().learner.data().test;
    if (test.size() == 0) return std::nullopt;
    return conmatch::evaluate(run.classifier(), test);
  });
}

std::vector<LabeledFile> Session::predict(const std::vector<Path>& sources) {
  prepare();
  return impl_->with_run([&](RankRun& run) {
    const Dataset& data = run.built().learner.data();
    const ResizeSpec spec{.height = data.train.height,
                          .width = data.train.width,
                          .channels = data.train.channels,
                          .decoding = data.decoding};
    return classify_files(run.classifier(), data.classes, spec, sources);
  });
}

Learner& Session::learner() {
  return *impl_->with_run([](RankRun& run) { return &run.built().learner; });
}

const Settings& Session::settings() {
  return *impl_->with_run([](RankRun& run) { return &run.built().settings; });
}

ProcessGroup& Session::process_group() {
  return *impl_->with_run([this](RankRun&) { return impl_->observers.group; });
}

Settings resolve_settings(const Table& given, const Dataset& data) {
  Device cpu(open_cpu());
  precision_of(Settings(given).get(setting::kPrecision), cpu.backend());
  Table streamed = given;
  streamed["stream"] = "true";  // This spares a copy of the images.
  const std::vector<float> ones(data.train.channels, 1);
  return ConfiguredLearner(cpu, data, DType::kF32, streamed,
                           {.normalization = Normalization{ones, ones}, .is_sketch = true}, {})
      .settings;
}

}  // namespace conmatch
