#include "ssl/inference/reference.h"

#include <cstring>

#include "data/images/cache.h"
#include "ssl/observers/sample.h"
#include "ssl/run/checkpoint.h"
#include "ssl/run/model_file.h"
#include "ssl/transfer/graph.h"

namespace conmatch {
namespace {

constexpr int kMaxReferenceImages = 4000, kNearest = 3;

// The head alone tells one trained model from another, and is quick to read.
std::string head_checksum(const Classifier& classifier) {
  const State all = classifier.parameters->ema_state_dict();
  State head(classifier.device);
  for (const auto& [name, tensor] : all.all()) {
    if (is_of_head(classifier.network, name)) head.add(name, tensor);
  }
  return checksum(head.save());
}

// A short run takes fewer images, unless their features are known.
std::vector<int> reference_images(const Learner& learner, const KnownFeatures* known) {
  constexpr int kFewest = 16;
  const ImageSet& train = learner.data().train;
  const bool has_known = known != nullptr && !known->empty();
  const int count =
      known != nullptr ? kMaxReferenceImages : std::clamp(learner.steps(), kFewest, kMaxReferenceImages);
  std::vector<int> index;
  for (int k = 0; k < train.size() && std::ssize(index) < count; ++k) {
    const int i = shuffled(RandomKey{} / "reference", 0, k, train.size());
    if (!has_known || known->contains(train.images[i])) index.push_back(i);
  }
  return index;
}

}  // namespace

void ReferenceKeeper::write() const {
  const Dataset& data = learner_.data();
  const Classifier classifier = learner_.classifier();
  const ImageSet sample = data.train.subset(reference_images(learner_, classifier.known));
  const std::vector<float> features = classifier.predict(sample, {.features = true}).features;
  if (run_.empty()) return;
  std::vector<uint64_t> labeled;
  for (const int i : learner_.labeled()) labeled.push_back(hash_of(pixels_of(data.train, i)));
  for (int i = 0; i < data.test.size(); ++i) labeled.push_back(hash_of(pixels_of(data.test, i)));
  const auto hashes = std::as_bytes(std::span(labeled));
  Safetensors file{{}, {{"head_checksum", head_checksum(classifier)}}};
  file.arrays["features"] = array_of(features, {sample.size(), classifier.network.feature_width()});
  file.arrays["labeled"] = {DType::kI64, {static_cast<int>(labeled.size())}, {hashes.begin(), hashes.end()}};
  file.write(run_ / kReferenceFile);
}

std::optional<Reference> Reference::beside(const Path& model, const Classifier& classifier) {
  const Path path = model.parent_path() / kReferenceFile;
  if (!exists(path)) return std::nullopt;
  try {
    Safetensors file = Safetensors::read(path);
    require(file.metadata["head_checksum"] == head_checksum(classifier), "it belongs to another model");
    const Array& features = file.arrays["features"];
    const Array& labeled = file.arrays["labeled"];
    const int width = classifier.network.feature_width();
    require(features.type == DType::kF32 && features.shape.size() == 2 && features.shape[0] > 1 &&
                features.shape[1] == width && labeled.type == DType::kI64,
            "it is damaged");
    Reference reference;
    reference.features_ = {features.shape[0], width};
    memcpy(reference.features_.values.data(), features.bytes.data(), features.bytes.size());
    require(std::ranges::all_of(reference.features_.values, [](float value) { return std::isfinite(value); }),
            "it is damaged");
    for (size_t at = 0; at < labeled.bytes.size(); at += sizeof(uint64_t)) {
      uint64_t hash = 0;
      memcpy(&hash, &labeled.bytes[at], sizeof hash);
      reference.labeled_.insert(hash);
    }
    return reference;
  } catch (const Error& error) {
    warn(path.string(), " is not used: ", error.what());
    return std::nullopt;
  }
}

std::vector<float> Reference::familiarity(Device& device, const HostMatrix& features) const {
  // Centring the features would bring strange images closer.
  const Tensor keys = normalized_rows(features_).upload(device);
  std::vector<float> own = mean_similarity(keys, keys, kNearest, 1);
  std::ranges::sort(own);
  std::vector<float> shares = mean_similarity(normalized_rows(features).upload(device), keys, kNearest);
  for (float& value : shares) {
    const auto farther = std::ranges::upper_bound(own, value) - own.begin();
    // Images that are farther than all of the sample keep their order, below the first share.
    const float rank =
        farther > 0 ? static_cast<float>(farther) : std::max(0.0F, 1 + value) / (1 + own.front());
    value = rank / static_cast<float>(own.size());
  }
  return shares;
}

bool Reference::had_label(const ImageSet& images, int i) const {
  return labeled_.contains(hash_of(pixels_of(images, i)));
}

}  // namespace conmatch
