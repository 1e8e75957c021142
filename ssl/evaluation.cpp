#include "ssl/evaluation.h"

#include <algorithm>
#include <numeric>

namespace conmatch {

constexpr int kEvaluationBatch = 128;  // predictions do not depend on it

Evaluation evaluate(const Network& network, const Method* method, const Augmenter& augmenter,
                    const Tensor& images, const std::vector<int>& labels) {
  const Pass pass{.weights = Weights::kAverage, .statistics = Pass::kRunning, .learns = false};
  const Tensor no_step = Tensor::lasting(images.device(), {1}, DType::kI32);
  const int count = images.shape()[0];
  Shape shape = images.shape();
  shape[0] = std::min(count, kEvaluationBatch);

  int classes = 0;
  std::vector<int> guesses(count);
  std::vector<float> probabilities(count), losses(count), confidences;
  const Tensor truth = Tensor::from_host(images.device(), {count}, labels);
  for (int done = 0; done < count; done += shape[0]) {
    const int first =
        std::min(done, count - shape[0]);  // the last batch overlaps, so that all have one shape
    const Tensor batch = images.view(images.elements() / count * first, shape);
    const Output output = network(pass, augmenter.view(batch, Strength::kClean, {}, no_step));
    const Maxima top = row_max(softmax(output.logits));
    if (const Tensor confidence = method != nullptr ? method->confidence(pass, output) : Tensor()) {
      confidences.resize(count);
      std::ranges::copy(confidence.read(), confidences.begin() + first);
    }
    std::ranges::copy(top.index.read<int>(), guesses.begin() + first);
    std::ranges::copy(top.value.read(), probabilities.begin() + first);
    std::ranges::copy(cross_entropy(truth.view(first, {shape[0]}), output.logits).read(),
                      losses.begin() + first);
    classes = output.logits.cols();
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
