#include <set>

#include "data/benchmarks.h"
#include "data/formats/format.h"
#include "kernels/error.h"

namespace conmatch {

extern const DataFormat kIdx, kCifar10, kCifar100;

namespace {

const DataFormat* format_of(const Path& file) {
  for (const DataFormat* format : {&kIdx, &kCifar10, &kCifar100}) {
    if (format->owns(file.filename().string())) return format;
  }
  return nullptr;
}

using Found = std::set<std::pair<Path, const DataFormat*>>;

// The data sets in a folder; failing that, those in the folders below it.
Found search(const Path& folder, int depth) {
  Found here, below;
  std::vector<Path> folders;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (entry.is_directory()) {
      folders.push_back(entry.path());
    } else if (const DataFormat* format = format_of(entry.path())) {
      here.emplace(folder, format);
    }
  }
  if (!here.empty() || depth == 0) return here;
  for (const Path& inner : folders) below.merge(search(inner, depth - 1));
  return below;
}

}  // namespace

std::optional<Dataset> read_benchmark(const Path& source, bool) {
  Found found;
  if (is_directory(source)) {
    found = search(source, 2);
  } else if (const DataFormat* format = format_of(source)) {
    found.emplace(absolute(source).parent_path(), format);
  }
  if (found.empty()) return {};
  require(found.size() == 1, source.string(), " holds several data sets, in ", found.begin()->first.string(),
          " and ", found.rbegin()->first.string(), ": name a file of the one you mean");

  Dataset data = found.begin()->second->read(found.begin()->first);
  require(data.train.image_shape() == data.test.image_shape(), source.string(), ": the training images are ",
          data.train.image_shape(), " but the test images are ", data.test.image_shape());
  require(data.classes.size() >= 2, source.string(), ": there is only one class");
  return data;
}

std::optional<ImageSet> read_benchmark_images(const Path& source) {
  const auto data = read_benchmark(source, true);
  return data ? std::optional(data->train) : std::nullopt;
}

Path locate_data(const Path& data) {
  require(exists(data), "no data at ", data.string(), ": there is no such file or folder");
  return data;
}

}  // namespace conmatch
