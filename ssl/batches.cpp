#include "ssl/batches.h"

#include <algorithm>

namespace conmatch {

constexpr int kLargestBatch = 1 << 14, kLargestMu = 64;

Batches Batches::of(Device& device, const Dataset& data, Settings& settings) {
  const MethodEntry& method = chosen_method(settings);
  const int labels = settings.integer("labels", 0);
  const std::vector<int> split = choose_labeled(data, labels, settings.integer("fold", 0));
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
  for (int i = 0; i < data.train.size(); ++i) {
    const bool kept = std::ranges::binary_search(split, i);
    if (kept) labeled.insert(labeled.end(), {i, data.train.labels[i]});
    if (!kept || !remainder)
      unlabeled.insert(unlabeled.end(), {i, kept && batch == 0 ? data.train.labels[i] : -1});
  }
  require<UsageError>(!unlabeled.empty(), "all images keep their labels, so none is left for unlabeled_set ",
                      "remainder; use --labels, or --set unlabeled_set=all");
  const Tensor images = upload_images(device, data.train);
  const auto pool = [&](const std::vector<int>& pairs) {
    return Pool(images, Tensor::from_host(device, {static_cast<int>(pairs.size() / 2), 2}, pairs), in_epochs);
  };
  return {split, batch, given > 0 ? given : batch * mu, images, pool(labeled), pool(unlabeled)};
}

}  // namespace conmatch
