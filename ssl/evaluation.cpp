#include "ssl/evaluation.h"

#include <algorithm>
#include <numeric>

#include "engine/collectives.h"

namespace conmatch {

constexpr int kEvaluationBatch = 128;  // predictions do not depend on it

Evaluation evaluate(const Network& network, const Method* method, const Augmenter& augmenter,
                    const Tensor& images, const std::vector<int>& labels) {
  const Pass pass{.weights = Weights::kAverage, .statistics = Pass::kRunning, .learns = false};
  const Tensor no_step = Tensor::lasting(images.device(), {1}, DType::kI32);
  // The images are dealt to the ranks. The last one is repeated to fill the last batch.
  const Ranks ranks = ranks_of(images.device());
  const int count = images.shape()[0], rows = std::min(ceil_div(count, ranks.count), kEvaluationBatch);
  std::vector<int> own(static_cast<size_t>(ceil_div(count, rows * ranks.count)) * rows);
  for (int i = 0; i < std::ssize(own); ++i) own[i] = std::min(ranks.place_of(i), count - 1);
  const Tensor places = Tensor::from_host(images.device(), {static_cast<int>(own.size())}, own);
  const Tensor truth = Tensor::from_host(images.device(), {count}, labels);

  int classes = 0;
  std::vector<int> guesses;
  std::vector<float> probabilities, losses, confidences, in_top5;
  const auto collect = [&]<class T>(std::vector<T>& all, const Tensor& values) {
    std::ranges::copy(all_gather(values).read<T>(), std::back_inserter(all));
    all.resize(std::min<size_t>(all.size(), count));
  };
  for (int first = 0; first < places.cols(); first += rows) {
    const Tensor index = places.view(first, {rows});
    const Output output = network(pass, augmenter.view(take(images, index), Strength::kClean, {}, no_step));
    const Maxima top = row_max(softmax(output.logits));
    if (const Tensor confidence = method != nullptr ? method->confidence(pass, output) : Tensor())
      collect(confidences, confidence);
    collect(guesses, top.index), collect(probabilities, top.value);
    collect(losses, cross_entropy(take(truth, index), output.logits));
    if ((classes = output.logits.cols()) <= 10) continue;
    const Tensor z_true = row_dot(output.logits, one_hot(take(truth, index), classes));
    collect(in_top5, Value(5) >= row_sum(output.logits >= column(z_true)));
  }
  require(std::ranges::all_of(probabilities, [](float p) { return std::isfinite(p); }),
          "the model's output is not finite");

  std::vector<bool> right(count);
  std::vector<int> hits(classes), sizes(classes);
  for (int i = 0; i < count; ++i) {
    right[i] = guesses[i] == labels[i];
    hits.at(labels[i]) += right[i] ? 1 : 0, ++sizes[labels[i]];
  }
  Evaluation result{100.0 * static_cast<double>(std::ranges::count(right, true)) / count,
                    {},
                    area_under_roc(probabilities, right),
                    area_under_roc(confidences, right),
                    std::accumulate(losses.begin(), losses.end(), 0.0) / count};
  if (!in_top5.empty())
    result.top5_accuracy = 100 * std::accumulate(in_top5.begin(), in_top5.end(), 0.0) / count;
  if (!confidences.empty()) result.confident = selection(confidences, 0, right);  // they are logits
  for (int c = 0; c < classes; ++c) {
    result.per_class.push_back(sizes[c] > 0 ? std::optional(100.0 * hits[c] / sizes[c]) : std::nullopt);
  }
  return result;
}

Selection selection(const std::vector<float>& scores, float least, const std::vector<bool>& right) {
  double selected = 0, both = 0;
  for (size_t i = 0; i < scores.size(); ++i) {
    if (scores[i] >= least) ++selected, both += right[i] ? 1 : 0;
  }
  const auto correct = static_cast<double>(std::ranges::count(right, true));
  return both == 0 ? Selection{}
                   : Selection{both / selected, both / correct, 2 * both / (selected + correct)};
}

std::optional<double> area_under_roc(const std::vector<float>& scores, const std::vector<bool>& right) {
  std::vector<float> of_right, of_wrong;
  for (size_t i = 0; i < scores.size(); ++i) {
    require(!std::isnan(scores[i]), "a confidence is not a number");
    (right[i] ? of_right : of_wrong).push_back(scores[i]);
  }
  if (of_right.empty() || of_wrong.empty()) return std::nullopt;
  std::ranges::sort(of_wrong);
  double wins = 0;
  for (const float score : of_right) {
    const auto [below, not_above] = std::equal_range(of_wrong.begin(), of_wrong.end(), score);
    wins += static_cast<double>(below - of_wrong.begin()) + 0.5 * static_cast<double>(not_above - below);
  }
  return wins / static_cast<double>(of_right.size() * of_wrong.size());
}

}  // namespace conmatch
