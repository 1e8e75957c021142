#include "tools/labeling/choice.h"

#include <unordered_set>

#include "data/images/cache.h"
#include "ssl/transfer/clusters.h"

namespace conmatch {
namespace {

// The head alone runs, on features that may come from the cache.
Predictions predict_from(const Predictor& predictor, const ImageSet& images, const HostMatrix& features) {
  KnownFeatures known;
  for (int i = 0; i < images.size(); ++i)
    known[images.images[i]].assign(features[i].begin(), features[i].end());
  Classifier classifier = predictor.classifier();
  classifier.known = &known;
  return classifier.predict(images);
}

}  // namespace

std::vector<PageItem> choose_to_label(const Predictor& predictor, const std::optional<Reference>& reference,
                                      const ImageSet& images, const std::vector<bool>& has_label, int count,
                                      int seed) {
  ChoiceOptions options{.count = count, .candidates = {}, .seed = seed};
  std::unordered_set<std::string_view> taken;
  for (int i = 0; i < images.size(); ++i) {
    if (!has_label[i] && !(reference && reference->had_label(images, i))) continue;
    options.labeled.push_back(i);
    taken.insert(pixels_of(images, i));
  }
  for (int i = 0; i < images.size(); ++i) {
    if (taken.insert(pixels_of(images, i)).second) options.candidates.push_back(i);
  }

  const HostMatrix features = predictor.embed(images);
  const Predictions p =
      predictor.classes().empty() ? Predictions() : predict_from(predictor, images, features);
  for (const float probability : p.probability) options.doubt.push_back(1 - probability);
  std::vector<PageItem> items;
  for (const int i : choose_typical(predictor.classifier().device, features, options))
    items.push_back(p.guess.empty() ? PageItem{i} : PageItem{i, p.guess[i], p.probability[i]});
  return items;
}

}  // namespace conmatch
