#include "ssl/run/learner_builder.h"

#include <algorithm>
#include <numeric>

#include "data/inspection.h"
#include "kernels/host_limits.h"
#include "ssl/config/lengthening.h"
#include "ssl/config/schema.h"
#include "ssl/run/embedding_budget.h"
#include "ssl/transfer/embeddings.h"

namespace conmatch {
namespace {

// Resolves the settings that come before the learner's in config.toml.
Settings leading_settings(const Table& given, std::vector<std::string> kernels) {
  Settings settings(given);
  resolve_run_settings(settings);
  settings.get(setting::kDevice);
  settings.get(setting::kPrecision);
  settings.get(setting::kPlan);
  if (kernels.empty()) return settings;
  kernels.insert(kernels.begin(), "auto");
  settings.choice(setting::kPlan.key, "auto", kernels);
  return settings;
}

std::string whose_setting(const std::string& key) {
  const std::vector<std::string> owners = methods_with_setting(key);
  return owners.empty() ? "" : text(" (it is a setting of ", joined(owners), ")");
}

Message warning_of_left_over(const Path& file, std::vector<std::string> names) {
  constexpr size_t kShown = 5;
  const size_t count = names.size();
  names.resize(std::min(count, kShown));
  return {Message::kWarning, text("the network has no place for ", count, " of the tensors in ",
                                  file.string(), ": ", joined(names), count > kShown ? " and others" : "",
                                  "; if they belong to it, it is another architecture")};
}

Initialization with_options(Initialization start, const TransferOptions& transfer) {
  start.set_options = std::bind_front(&TransferOptions::apply_to, transfer);
  if (!transfer.is_frozen) start.known_features = nullptr;
  return start;
}

// The loaders guarantee all this. A data set from a program has to be checked.
void require_trainable(const Dataset& data, const DataRequest& request) {
  const bool names_data = !request.data.empty() || !request.test.empty() || !request.unlabeled.empty() ||
                          !request.add_labels.empty() || request.holdout > 0 || request.unlabeled_count > 0;
  require<UsageError>(!names_data,
                      "a session that is given a Dataset takes none of the settings data, test, ",
                      "unlabeled, add_labels, holdout and unlabeled_count");
  const ImageSet& train = data.train;
  require<UsageError>(train.size() > 0, "the data set has no training images");
  require<UsageError>(std::min(train.height, train.width) >= kSmallestSide &&
                          std::max(train.height, train.width) <= kLargestSide &&
                          (train.channels == 1 || train.channels == 3),
                      "images must have sides of ", kSmallestSide, " to ", kLargestSide,
                      " and 1 or 3 channels, not ", train.image_shape());
  const int side = request.resize.height;
  require<UsageError>(side == 0 || (train.height == side && train.width == side), "size is ", side,
                      ", but a Dataset is not resized, and its images are ", train.image_shape());
  require<UsageError>(data.test.size() == 0 || data.test.image_shape() == train.image_shape(),
                      "the test images are ", data.test.image_shape(), ", and the training images ",
                      train.image_shape());
  for (const ImageSet* set : {&train, &data.test}) {
    const int lowest = set == &train ? -1 : 0;
    for (const int label : set->labels) {
      require<UsageError>(label >= lowest && label < std::ssize(data.classes), "the label ", label,
                          " is not one of the data set's ", data.classes.size(), " classes");
    }
  }
}

}  // namespace

ConfiguredLearner::ConfiguredLearner(Device& device, const Dataset& data, DType precision, const Table& given,
                                     const Initialization& start, const std::vector<std::string>& kernels)
    : settings(leading_settings(given, kernels)),
      transfer(settings),
      cache_size(requested_cache_size(settings, data.train)),
      learner(device, data, precision, settings, with_options(start, transfer)),
      intervals(settings, learner.steps()),
      diagnostics(settings) {}

int ConfiguredLearner::diagnosed_images() const {
  const std::vector<int> sizes = diagnostics.scored_sets(learner);
  return std::accumulate(sizes.begin(), sizes.end(), 0);
}

double ConfiguredLearner::seconds_left(const StepTimes& times, int steps_done) const {
  return times.seconds_for(learner, intervals, steps_done, diagnosed_images());
}

LearnerBuilder::LearnerBuilder(ProcessGroup& group, Device& device, DType precision, RunConfig config,
                               std::optional<Dataset> data)
    : group_(group), device_(device), precision_(precision), config_(std::move(config)) {
  has_own_data_ = data.has_value();
  const DataRequest request = choose_size();
  if (data) require_trainable(*data, request);
  data_ = data ? std::move(*data) : load_data(request);
  if (group.is_rank0()) {
    warn_of_skipped(data_);
    warn_of_conflicts(data_);
  }
  if (const std::optional<PixelRange>& range = data_.decoding.pixel_range;
      range && !request.resize.decoding.pixel_range) {
    notes.push_back({Message::kNote, text("deep images are scaled from ", to_string(*range),
                                          "; --pixel-range sets another scale")});
  }
  fingerprints_ = data_.fingerprints();

  const std::optional<Pretrained>& pretrained = config_.pretrained;
  if (pretrained) {
    start_ = pretrained->start_for(data_, &left_over_);
    fingerprints_["init_weights"] = pretrained->fingerprint();
  }
  if (!start_.normalization) start_.normalization = data_.normalization();
  start_.known_features = &known_features_;
  start_.is_trained = !Settings(config_.given).get(setting::kFrom).empty();
  build(config_.settings());
  note_on_start();
}

DataRequest LearnerBuilder::data_request(const Table& given) const {
  Settings settings(given);
  DataRequest request = requested_data(settings, config_.resize);
  request.given = config_.images;
  return request;
}

DataRequest LearnerBuilder::choose_size() {
  DataRequest request = data_request(config_.given);
  const bool is_free = config_.timed && config_.is_frozen && !has_own_data_ && request.resize.height == 0;
  if (!is_free || !config_.pretrained || !config_.pretrained->imagenet) return request;
  const int images = count_images(request);
  const double seconds = seconds_in(config_.given.at("time"));
  config_.given["size"] =
      group_.broadcast(text(side_for_embedding(device_, precision_, *config_.pretrained, images, seconds)));
  device_.arena().empty_cache();
  return data_request(config_.given);
}

void LearnerBuilder::load_larger_images(const Table& given) {
  Settings settings(given);
  const int side = requested_cache_size(settings, data_.train);
  require<UsageError>(!has_own_data_ || side == 0 || !given.contains("cache_size"),
                      "a Dataset is not resized, so it takes no cache_size");
  if (has_own_data_ || side == 0 || data_.larger.height == side) return;
  DataRequest request = data_request(given);
  request.resize = {side, side, side, data_.train.channels, request.resize.use_cache, data_.decoding};
  data_.larger = load_data(request).train;
  require(data_.larger.labels == data_.train.labels && data_.larger.paths == data_.train.paths,
          "other images could be read at the cache_size ", side, " than at the size; try --set cache_size=0");
}

void LearnerBuilder::note_on_start() {
  constexpr int kSmallestPhoto = 32, kSmallestForImageNet = 64;
  const std::optional<Pretrained>& pretrained = config_.pretrained;
  const ImageSet& train = data_.train;
  const auto note = [this](bool applies, Message::Kind kind, const char* words) {
    if (applies) notes.push_back({kind, words});
  };
  note(pretrained && pretrained->imagenet && train.height < kSmallestForImageNet &&
           !config_.given.contains("size"),
       Message::kNote, "ImageNet weights do much better on larger images; try --size 64 or more");
  note(!pretrained && !built_->transfer.propagates && !train.paths.front().empty() && train.channels == 3 &&
           train.height >= kSmallestPhoto,
       Message::kNote,
       "on photos with few labels, --init facebook/dinov2-small is usually far more accurate, in minutes; it "
       "downloads 88 MB");
  note(!pretrained && built_->transfer.propagates, Message::kWarning,
       "without --init, labels spread among a random network's features; try --init facebook/dinov2-small");
  note(data_.test.size() == 0 && !built_->transfer.is_frozen, Message::kNote,
       "there is no test set, so no accuracy; --holdout 0.2 would keep one back");
  if (pretrained && !left_over_.empty()) notes.push_back(warning_of_left_over(pretrained->path, left_over_));
}

HeadStart LearnerBuilder::start_head() {
  require_room_to_propagate(built_->learner, built_->transfer, host_bytes_free());
  return start_from_propagation(built_->learner, built_->transfer, config_.pretrained.has_value(),
                                built_->transfer.is_frozen ? &known_features_ : nullptr);
}

void LearnerBuilder::sketch(Table given) {
  given["stream"] = "true";  // This spares a copy of the images.
  Initialization start = start_;
  start.is_sketch = true;
  built_.reset();
  built_ = std::make_unique<ConfiguredLearner>(device_, data_, precision_, given, start,
                                               std::vector<std::string>());
}

// A time budget is for training. Evaluations that would take over a tenth of it are left to the end, and then
// the diagnostics are left out if they alone would take that much. Whatever the user has set stays.
Table LearnerBuilder::timed_settings(int steps, const StepTimes& times, double seconds) {
  Table settings = config_.settings(steps);
  sketch(settings);
  const double diagnosis = built_->diagnosed_images() * times.scoring;
  const int evaluations = ceil_div(steps, built_->intervals.evaluate);
  if (evaluations * (times.evaluation + diagnosis) > seconds / 10)
    settings.emplace("eval_every", text(steps));
  if (diagnosis > seconds / 10 && built_->diagnostics.target_accuracy == 0)
    settings.emplace("diagnostics", "false");
  return settings;
}

void LearnerBuilder::build(const Table& given) {
  Backend& backend = device_.backend();
  const std::string plan = Settings(given).get(setting::kPlan);
  backend.plans.preferred = plan == "auto" ? "" : plan;
  built_.reset();  // Two learners may not fit in memory.
  load_larger_images(given);
  built_ = std::make_unique<ConfiguredLearner>(device_, data_, precision_, given, start_, backend.kernels());
  built_->settings.reject_unknown(whose_setting);
}

double LearnerBuilder::of_rank0(double value) { return std::stod(group_.broadcast(text(value))); }

double LearnerBuilder::seconds_spent() {
  return of_rank0(std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count());
}

StepTimes LearnerBuilder::measure(double seconds) {
  return StepTimes::of(built_->learner, seconds, [this](double own) { return of_rank0(own); });
}

int LearnerBuilder::steps_in(double seconds, size_t bytes) {
  built_->require_fit(bytes);
  const StepTimes times = measure(std::clamp(seconds / 50, 0.2, 10.0));
  step_times = times;
  return times.steps_in(seconds - seconds_spent() - embedding_seconds, built_->intervals.evaluate,
                        [&](int steps) {
                          sketch(timed_settings(steps, times, seconds));
                          return built_->seconds_left(times);
                        });
}

// Chooses how much to embed. Spare time does not go to fine-tuning, which has not been found to add.
void LearnerBuilder::fit_embedding_budget(const std::string& time) {
  const ImageSet& train = data_.train;
  const Learner& learner = built_->learner;
  const InputSpec input{train.height, train.width, train.channels, 2};
  const double each = of_rank0(seconds_to_embed(device_, learner.model_name(), input, precision_));
  const double left = seconds_in(time) - seconds_spent();
  const EmbeddingPlan plan = EmbeddingPlan::of(learner, each, left);
  if (plan.graph_images > 0 && config_.given.emplace("graph_images", text(plan.graph_images)).second) {
    notes.push_back({Message::kWarning, text("only ", plan.graph_images, " of the ", train.size(),
                                             " training images are embedded in ", time,
                                             "; allow more --time, or choose a smaller --size")});
  }
  if (config_.names_no_method && plan.has_time_to_mirror && learner.augmenter().flip)
    config_.given.emplace("graph_mirror", "true");
  Settings settings(config_.settings());
  const TransferOptions chosen(settings);
  const int embedded = chosen.graph_images > 0 ? std::min(chosen.graph_images, train.size()) : train.size();
  embedding_seconds = each * (embedded * (chosen.graph_mirror ? 2 : 1) + data_.test.size());
  if (config_.names_no_method && embedding_seconds < left / 2) {
    notes.push_back(
        {Message::kInfo,
         text("the backbone stays frozen, at a size of ", train.height, ", so the run ends before its ", time,
              " are up; fine-tuning has not been found to add, and --set defaults=from-head tries it")});
  }
  build(config_.settings());
}

void LearnerBuilder::fit_time_budget(const std::function<size_t()>& bytes_free) {
  if (!config_.timed) return;
  const std::string& time = config_.given.at("time");
  if (built_->transfer.propagates) fit_embedding_budget(time);
  if (built_->transfer.is_frozen) return;
  std::string& defaults = config_.defaults;
  int steps = steps_in(seconds_in(time), bytes_free());
  while (config_.auto_defaults && defaults_after(defaults, steps) != defaults) {
    defaults = defaults_after(defaults, steps);
    build(config_.settings());
    steps = steps_in(seconds_in(time), bytes_free());
  }
  build(timed_settings(steps, step_times.value(), seconds_in(time)));
  if (!built_->diagnostics.on && !config_.given.contains("diagnostics")) {
    notes.push_back({Message::kNote,
                     "the diagnostics would take too much of this time; --set diagnostics=true keeps them"});
  }
  const std::string recipe =
      defaults.empty() ? "" : text(", with the defaults of the recipe '", defaults, "'");
  notes.push_back({Message::kInfo, text(steps, " steps fit in ", time, recipe)});
  if (steps < 100) {
    notes.push_back(
        {Message::kWarning,
         "that is too few to learn from; allow more --time, or choose a smaller --size or --model"});
  }
}

}  // namespace conmatch
