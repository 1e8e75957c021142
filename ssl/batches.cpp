#include "ssl/batches.h"

#include <algorithm>

namespace conmatch {

constexpr int kLargestBatch = 1 << 14, kLargestMu = 64;

namespace {

// Each class's images, repeated until it has as many as the largest.
std::vector<int> balanced(const std::vector<int>& split, const Dataset& data) {
  std::vector<std::vector<int>> of_class(data.classes.size());
  size_t largest = 0;
  for (const int i : split) {
    of_class[data.train.labels[i]].push_back(i);
    largest = std::max(largest, of_class[data.train.labels[i]].size());
  }
  std::vector<int> members;
  for (const std::vector<int>& images : of_class) {
    for (size_t k = 0; k < largest && !images.empty(); ++k) members.push_back(images[k % images.size()]);
  }
  return members;
}

bool streams(Device& device, const ImageSet& set, Settings& settings) {
  const std::string choice = settings.choice("stream", "auto", {"auto", "true", "false"});
  return choice == "auto" ? set.size() * set.image_bytes() > device.backend().bytes_free() / 4
                          : choice == "true";
}

}  // namespace

Batches Batches::of(Device& device, const Dataset& data, RandomKey key, Settings& settings) {
  const MethodEntry& method = chosen_method(settings);
  const int labels = settings.integer("labels", 0);
  const std::vector<int> split = choose_labeled(data, labels, settings.integer("fold", 0));
  require(!split.empty(), "no training image has a label");
  const int batch = settings.integer("batch", 64, 0, kLargestBatch);
  const int mu = settings.integer("mu", method.mu, 0, kLargestMu);
  const int given = settings.integer("unlabeled_batch", 0, 0, kLargestBatch * kLargestMu);
  require<UsageError>(batch > 0 || given > 0, "batch must be at least 1, unless unlabeled_batch is set");
  const std::vector<std::string> ways{"epochs", "random"};
  const bool in_epochs = "epochs" == settings.choice("sampling", ways[method.needs_epochs ? 0 : 1],
                                                     method.needs_epochs ? std::vector{ways[0]} : ways);
  const bool remainder = settings.choice("unlabeled_set", "all", {"all", "remainder"}) == "remainder";
  require<UsageError>(batch > 0 || !remainder,
                      "with batch 0 and unlabeled_set remainder, no row has a label");

  // Labels outside the split never reach the device.
  std::vector<int> labeled, unlabeled;
  for (const int i : settings.flag("balance", false) ? balanced(split, data) : split)
    labeled.insert(labeled.end(), {i, data.train.labels[i]});
  for (int i = 0; i < data.train.size(); ++i) {
    const bool kept = std::ranges::binary_search(split, i);
    if (!kept || !remainder)
      unlabeled.insert(unlabeled.end(), {i, kept && batch == 0 ? data.train.labels[i] : -1});
  }
  require<UsageError>(!unlabeled.empty(), "all images keep their labels, so none is left for unlabeled_set ",
                      "remainder; use --labels, or --set unlabeled_set=all");
  const Tensor images = streams(device, data.train, settings) ? Tensor() : upload_images(device, data.train);
  return {split,
          batch,
          given > 0 ? given : batch * mu,
          images,
          {device, data.train, images, {labeled, key / "labeled", in_epochs}},
          {device, data.train, images, {unlabeled, key / "unlabeled", in_epochs}}};
}

}  // namespace conmatch
