#include "ssl/step.h"

#include <algorithm>

namespace conmatch {

size_t Joint::place_of(View view) const {
  const auto found = std::ranges::find(views, view);
  require(found != views.end(), "this view was not part of the forward pass");
  return found - views.begin();
}

Pass Step::pass(const std::string& group) const {
  const bool learns = trained.contains(group);
  return {Weights::kLive, learns ? Pass::kUpdate : Pass::kBatch, learns, counter, bn_momentum};
}

const Tensor& Step::source_of(View view) const {
  require<UsageError>(view.labeled || unlabeled.images,
                      "this method needs unlabeled images: mu must be at least 1");
  return view.labeled ? labeled.images : unlabeled.images;
}

Tensor Step::images(const std::vector<View>& views) const {
  const auto phase = counter.backend().phase("augment");
  Shape shape = labeled.images.shape();
  shape[0] = 0;
  for (const View view : views) shape[0] += source_of(view).shape()[0];
  Tensor all = counter.empty(shape, augmenter.type);
  int64_t filled = 0;
  for (const View view : views) {
    const Tensor& source = source_of(view);
    const RandomKey own =
        key / text("view ", view.labeled, " ", static_cast<int>(view.strength), " ", view.copy);
    augmenter.apply(source, augmenter.draw_edits(source, view.strength, own, counter),
                    all.view(filled, source.shape()));
    filled += source.elements();
  }
  return all;
}

Joint Step::forward(const std::vector<View>& views) {
  Joint joint{views, {}, network(pass(), images(views)), {}};
  for (const View view : views) joint.sizes.push_back(source_of(view).shape()[0]);
  const auto features = split(joint.all.features, joint.sizes), logits = split(joint.all.logits, joint.sizes);
  for (size_t i = 0; i < views.size(); ++i) joint.parts.push_back({features[i], logits[i]});
  images_seen += joint.all.logits.rows();
  return joint;
}

Tensor Step::log(const std::string& name, const Tensor& values, Summary summary) {
  metrics.push_back({name, detach(values), summary});
  return show(name, values);
}

}  // namespace conmatch
