#include "data/dataset.h"

#include <zlib.h>

#include <algorithm>
#include <set>

#include "kernels/error.h"
#include "kernels/philox.h"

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

std::string ImageSet::image_shape() const { return text(height, "x", width, "x", channels); }

Dataset load_dataset(const Path& source) {
  require(exists(source), "no data at ", source.string(), ": there is no such file or folder");
  Found found;
  if (is_directory(source)) {
    found = search(source, 2);
  } else if (const DataFormat* format = format_of(source)) {
    found.emplace(absolute(source).parent_path(), format);
  }
  require(!found.empty(), "no data at ", source.string(),
          ": expected IDX files (train-images-idx3-ubyte, ...) or unpacked CIFAR binary files "
          "(data_batch_1.bin, ... or train.bin)");
  require(found.size() == 1, source.string(), " holds several data sets, in ", found.begin()->first.string(),
          " and ", found.rbegin()->first.string(), ": name a file of the one you mean");

  Dataset data = found.begin()->second->read(found.begin()->first);
  require(data.train.image_shape() == data.test.image_shape(), source.string(), ": the training images are ",
          data.train.image_shape(), " but the test images are ", data.test.image_shape());
  require(data.classes.size() >= 2, source.string(), ": there is only one class");
  return data;
}

void add_unlabeled(Dataset& data, const ImageSet& more, int count) {
  ImageSet& train = data.train;
  require(more.image_shape() == train.image_shape(), "the unlabeled images are ", more.image_shape(),
          " but the training images are ", train.image_shape());
  require(count <= more.size(), "unlabeled_count is ", count, ", but --unlabeled has ", more.size(),
          " images");
  if (count == 0) count = more.size();
  const auto values = static_cast<ptrdiff_t>(more.pixels.size() / more.size() * count);
  train.pixels.insert(train.pixels.end(), more.pixels.begin(), more.pixels.begin() + values);
  train.labels.resize(train.size() + count, -1);
}

Normalization Dataset::normalization() const {
  Normalization result;
  const double count = static_cast<double>(train.pixels.size()) / train.channels;
  for (int c = 0; c < train.channels; ++c) {
    uint64_t sum = 0, squares = 0;
    for (size_t i = c; i < train.pixels.size(); i += train.channels) {
      const uint64_t value = train.pixels[i];
      sum += value, squares += value * value;
    }
    const double mean = static_cast<double>(sum) / count;
    const double variance = std::max(static_cast<double>(squares) / count - mean * mean, 1.0);  // if flat
    result.mean.push_back(static_cast<float>(mean / 255));
    result.deviation.push_back(static_cast<float>(std::sqrt(variance) / 255));
  }
  return result;
}

uint32_t Dataset::checksum() const {
  uLong crc = 0;
  for (const ImageSet* set : {&train, &test}) {
    crc = crc32_z(crc, set->pixels.data(), set->pixels.size());
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(set->labels.data()), set->labels.size() * sizeof(int));
  }
  return static_cast<uint32_t>(crc);
}

std::map<std::string, std::string> Dataset::fingerprints() const {
  const auto crc = [](const auto& values) {
    return crc32_z(0, reinterpret_cast<const Bytef*>(values.data()), values.size() * sizeof values[0]);
  };
  std::map<std::string, std::string> parts;
  for (const auto& [name, set] : {std::pair("train", &train), {"test", &test}}) {
    parts[text(name, "_images")] =
        text(set->size(), " of ", set->image_shape(), " with CRC ", crc(set->pixels));
    parts[text(name, "_labels")] = text(classes.size(), " classes with CRC ", crc(set->labels));
  }
  return parts;
}

std::vector<int> choose_labeled(const Dataset& data, int labels, int fold) {
  std::vector<int> chosen;
  if (labels == 0) {
    for (int i = 0; i < data.train.size(); ++i) {
      if (data.train.labels[i] >= 0) chosen.push_back(i);
    }
    return chosen;
  }
  const int classes = static_cast<int>(data.classes.size()), each = labels / classes;
  require(labels % classes == 0, "--labels ", labels, " cannot be shared equally among ", classes,
          " classes: use a multiple of ", classes);

  std::vector<std::vector<std::pair<uint32_t, int>>> tickets(classes);  // the lowest of each class win
  const RandomKey key = RandomKey{static_cast<uint64_t>(fold)} / "split";
  for (int i = 0; i < data.train.size(); ++i) {
    if (const int label = data.train.labels[i]; label >= 0)
      tickets[label].emplace_back(Random(key, 0, i).bits(), i);
  }
  const auto rarest = std::ranges::min_element(tickets, {}, [](const auto& all) { return all.size(); });
  require(std::ssize(*rarest) >= each, "--labels ", labels, " needs ", each,
          " images of each class, but class '", data.classes[rarest - tickets.begin()], "' has ",
          rarest->size());
  for (auto& of_class : tickets) {
    std::ranges::partial_sort(of_class, of_class.begin() + each);
    for (int k = 0; k < each; ++k) chosen.push_back(of_class[k].second);
  }
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace conmatch
