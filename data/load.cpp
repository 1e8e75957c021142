#include "data/load.h"

#include <algorithm>
#include <numeric>

#include "data/benchmarks.h"
#include "kernels/error.h"

namespace conmatch {

Dataset load_data(const DataRequest& request) {
  auto data = read_benchmark(locate_data(request.data), request.extra);
  require(data.has_value(), "no data at ", request.data.string(), ": expected IDX files or CIFAR files");
  require<UsageError>(request.unlabeled_count == 0 || !request.unlabeled.empty(), "unlabeled_count is ",
                      request.unlabeled_count, ", so --unlabeled must say where those images are");
  if (request.unlabeled.empty()) return *data;
  const ImageSet all = read_benchmark_images(locate_data(request.unlabeled)).value();
  require(all.image_shape() == data->train.image_shape(), "the unlabeled images are ", all.image_shape(),
          " but the training images are ", data->train.image_shape());
  require(request.unlabeled_count <= all.size(), "unlabeled_count is ", request.unlabeled_count,
          ", but --unlabeled has ", all.size(), " images");
  std::vector<int> first(request.unlabeled_count > 0 ? request.unlabeled_count : all.size());
  std::iota(first.begin(), first.end(), 0);
  ImageSet more = all.subset(first);
  std::ranges::fill(more.labels, -1);
  data->train.append(more);
  return *data;
}

Dataset load_test_set(const Path& source, const Fit&) { return load_data({source}); }

Dataset load_images(const std::vector<Path>& sources, const Fit&) { return load_data({sources.at(0)}); }

}  // namespace conmatch
