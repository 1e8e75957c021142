#include "ssl/inference/classifier.h"

#include <algorithm>

#include "engine/collectives.h"
#include "kernels/interrupt.h"

namespace conmatch {
namespace {

std::optional<Output> from_known_features(const Classifier& classifier, const ForwardMode& mode,
                                          const ImageSet& images, const std::vector<int>& index) {
  const auto* network = dynamic_cast<const BackboneNetwork*>(&classifier.network);
  if (classifier.known == nullptr || network == nullptr) return std::nullopt;
  std::vector<float> values;
  for (const int i : index) {
    const auto found = classifier.known->find(images.images[i]);
    if (found == classifier.known->end()) return std::nullopt;
    values.insert(values.end(), found->second.begin(), found->second.end());
  }
  const Tensor features =
      Tensor::empty(classifier.device, {static_cast<int>(index.size()), network->feature_width()});
  features.write(std::as_bytes(std::span(values)));
  return Output{features, network->forward_head(mode, features)};
}

}  // namespace

int Classifier::batch_size(int count, int pixels, int ranks) {
  const int fewest = std::clamp((1 << 20) / pixels, 1, 16);
  const int most = std::clamp((1 << 17) / pixels, fewest, 128);
  return std::min(ceil_div(count, ranks), most);
}

ScopeHandle Classifier::hold(Weights weights) const {
  if (parameters == nullptr || device.backend().is_cuda()) return nullptr;
  const Tensor& trained = weights == Weights::kEma ? parameters->flat().average : parameters->flat().values;
  const Tensor& frozen = parameters->frozen();
  const Tensor& flat = frozen && frozen.elements() > trained.elements() ? frozen : trained;
  return device.backend().hold_weights({flat.data(), static_cast<size_t>(flat.elements())});
}

Predictions Classifier::predict(const ImageSet& images, const PredictOptions& options) const {
  const ForwardMode mode{.weights = options.weights, .statistics = ForwardMode::kRunning, .learns = false};
  const Ranks ranks = ranks_of(device);
  const int count = images.size();
  if (count == 0) return {};
  // A batch is sharded among the ranks, and the last image is repeated to fill the last one.
  const int rows = batch_size(count, images.height * images.width, ranks.count);
  const Tensor batch =
      Tensor::persistent(device, {rows, images.height, images.width, images.channels}, DType::kU8);
  const Tensor truth = Tensor::persistent(device, {rows}, DType::kI32);
  const Tensor number = Tensor::persistent(device, {1}, DType::kI32);

  const ScopeHandle packed_weights = hold(options.weights);
  Predictions all;
  const auto collect = [&]<class T>(std::vector<T>& to, const Tensor& values) {
    std::ranges::copy(all_gather(values).read<T>(), std::back_inserter(to));
    to.resize(std::min<size_t>(to.size(), values.elements() / rows * count));
  };
  for (int first = 0; first < count; first += rows * ranks.count, increment(number)) {
    InterruptCheck::run();
    std::vector<int> index(rows), labels(rows);
    for (int row = 0; row < rows; ++row) {
      index[row] = std::min(first + ranks.global_index(row), count - 1);
      labels[row] = images.labels[index[row]];
    }
    const std::optional<Output> found = from_known_features(*this, mode, images, index);
    if (!found) upload_images(images, index, batch);
    const Output output = found ? *found : network(mode, augmenter.view(batch, options.strength, {}, number));
    const Tensor& z = output.logits;
    const Maxima top = row_max(softmax(z));
    all.classes = z.cols();
    collect(all.guess, top.index);
    collect(all.probability, top.value);
    if (const Tensor c = estimator ? estimator(mode, output) : Tensor()) collect(all.confidence, c);
    if (options.logits) collect(all.logits, z);
    if (options.features) collect(all.features, output.features);
    if (!options.scores) continue;
    truth.write(std::as_bytes(std::span(labels)));
    collect(all.loss, cross_entropy(truth, z));
    collect(all.place, row_sum(z >= unsqueeze_last(vecdot(z, one_hot(truth, all.classes)))));
  }
  require(std::ranges::all_of(all.probability, [](float p) { return std::isfinite(p); }),
          "the model's output is not finite");
  return all;
}

}  // namespace conmatch
