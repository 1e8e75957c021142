#include "tools/python/model.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kernels/interrupt.h"
#include "ssl/config/run_config.h"
#include "tools/labeling/choice.h"

namespace conmatch::python {
namespace {

nb::object to_numpy(HostMatrix matrix) {
  auto owned = std::make_unique<HostMatrix>(std::move(matrix));
  float* values = owned->values.data();
  const size_t rows = owned->rows;
  const size_t cols = owned->cols;
  const nb::capsule owner(owned.release(),
                          [](void* held) noexcept { delete static_cast<HostMatrix*>(held); });
  return nb::cast(nb::ndarray<nb::numpy, float>(values, {rows, cols}, owner));
}

nb::list column(const auto& rows, const auto& value_of) {
  nb::list values;
  for (const auto& row : rows) values.append(std::invoke(value_of, row));
  return values;
}

}  // namespace

LoadedModel::LoadedModel(const Path& source, const PythonTable& settings, bool takes_backbone,
                         nb::handle listener) {
  Call(listener).run([&] {
    Settings given(to_table(settings));
    const ModelRequest request{.path = source,
                               .device = given.get(setting::kDevice),
                               .precision = given.get(setting::kPrecision),
                               .reading = to_table(settings),
                               .size = given.integer("size", 0, 0, kLargestSide)};
    require<UsageError>(request.size == 0 || request.size >= kSmallestSide, "size must be ", kSmallestSide,
                        " to ", kLargestSide, ", not ", request.size);
    const OpenModel& model =
        model_.emplace(request, takes_backbone ? OpenModel::kBackbone : OpenModel::kTrained);
    reference_ = model.reference();
    list_ = model.list;
  });
}

// Freeing memory under another GPU's number would create a context there.
LoadedModel::~LoadedModel() {
  const ThreadState pythons;
  try {
    if (model_) model_->predictor.classifier().device.backend().make_current();
  } catch (const Error& error) {
    warn(error.what());
  }
  model_.reset();
  pythons.restore();
}

void LoadedModel::run(nb::handle listener, const std::function<void(const Predictor&)>& work) {
  Call(listener).run([&] {
    std::unique_lock lock(mutex_, std::defer_lock);
    while (!lock.try_lock_for(std::chrono::milliseconds(50))) InterruptCheck::run();
    const Predictor& predictor = model_.value().predictor;
    predictor.classifier().device.backend().make_current();
    work(predictor);
  });
}

// The options that suited the training list are no fault when a folder comes.
void LoadedModel::choose_list_options(const Path& source) {
  model_.value().list = has_list_name(source) ? list_ : ListOptions();
}

ImageSet LoadedModel::load(const Images& images) {
  const OpenModel& model = model_.value();
  if (const GivenData* given = images.given())
    return load_given_images(*given, model.predictor.resize_spec(), model.predictor.classes().empty());
  choose_list_options(images.source());
  return model.images_at({images.source()}, [] {});
}

nb::dict LoadedModel::predict(const Images& images, bool with_familiarity, nb::handle listener) {
  ImageSet set;
  Predictions predictions;
  std::vector<float> familiarity;
  run(listener, [&](const Predictor& predictor) {
    set = load(images);
    const Classifier classifier = predictor.classifier();
    predictions = classifier.predict(set, {.logits = true, .features = with_familiarity});
    if (!with_familiarity || !reference_) return;
    const HostMatrix features(classifier.network.feature_width(), std::move(predictions.features));
    familiarity = reference_->familiarity(classifier.device, features);
  });
  nb::dict table;
  table["path"] = column(set.paths, to_str);
  table["logits"] = to_numpy({predictions.classes, std::move(predictions.logits)});
  if (!familiarity.empty()) table["familiarity"] = familiarity;
  return table;
}

nb::object LoadedModel::embed(const Images& images, nb::handle listener) {
  HostMatrix features;
  run(listener, [&](const Predictor& predictor) { features = predictor.embed(load(images)); });
  return to_numpy(std::move(features));
}

double LoadedModel::evaluate(const Path& source, nb::handle listener) {
  double accuracy = 0;
  run(listener, [&](const Predictor& predictor) {
    choose_list_options(source);
    const Dataset data = predictor.load_test_set(source, model_.value().list);
    accuracy = conmatch::evaluate(predictor.classifier(), data.test).accuracy;
  });
  return accuracy;
}

nb::dict LoadedModel::suggest(const Images& images, int count, int seed, nb::handle listener) {
  ImageSet set;
  std::vector<PageItem> items;
  run(listener, [&](const Predictor& predictor) {
    set = load(images);
    std::vector<bool> has_label(set.size());
    for (int i = 0; i < set.size(); ++i) has_label[i] = set.labels[i] >= 0;
    items = choose_to_label(predictor, reference_, set, has_label, count, seed);
  });
  nb::dict table;
  table["index"] = column(items, &PageItem::image);
  table["path"] = column(items, [&](const PageItem& item) { return to_str(set.paths[item.image]); });
  table["guess"] = column(items, &PageItem::guess);
  table["confidence"] = column(items, &PageItem::score);
  return table;
}

nb::dict LoadedModel::audit(const Images& images, nb::handle listener) {
  Dataset data;
  ImageSet all;
  std::vector<Suspect> suspects;
  std::vector<int> duplicate_of;
  run(listener, [&](const Predictor& predictor) {
    choose_list_options(images.source());
    data = model_.value().data_to_audit({{"data", images.source()}}, images.given());
    all = data.train;
    all.append(data.test);
    Device& device = predictor.classifier().device;
    const HostMatrix features = predictor.embed(all);
    suspects = judge_labels(device, features, all.labels, static_cast<int>(data.classes.size()));
    std::ranges::stable_partition(suspects,
                                  [&](const Suspect& each) { return each.row < data.train.size(); });
    duplicate_of.assign(all.size(), -1);
    for (const NearDuplicate& pair : find_near_duplicates(device, features, all)) {
      if (duplicate_of[pair.first] < 0) duplicate_of[pair.first] = pair.second;
      if (duplicate_of[pair.second] < 0) duplicate_of[pair.second] = pair.first;
    }
  });
  nb::dict table;
  table["classes"] = column(data.classes, to_str);
  table["index"] = column(suspects, &Suspect::row);
  table["path"] = column(suspects, [&](const Suspect& each) { return to_str(all.paths[each.row]); });
  table["label"] = column(suspects, [&](const Suspect& each) { return all.labels[each.row]; });
  table["suggested"] = column(suspects, &Suspect::suggested);
  table["score"] = column(suspects, &Suspect::score);
  table["duplicate_of"] = column(suspects, [&](const Suspect& each) { return duplicate_of[each.row]; });
  return table;
}

}  // namespace conmatch::python
