#include "tools/python/images.h"

#include "kernels/error.h"

namespace conmatch::python {

Images Images::at_path(const Path& source) {
  require<UsageError>(!source.empty(), "the path of the images is empty");
  Images images;
  images.source_ = source;
  return images;
}

Images Images::of_array(const Pixels<4>& array, std::vector<int> labels, std::vector<std::string> classes) {
  const auto side = [&](int axis) { return static_cast<int>(array.shape(axis)); };
  require<UsageError>(labels.size() == array.shape(0), "each image needs one label");
  ImageSet set(side(1), side(2), side(3), {}, {});
  for (size_t i = 0; i < labels.size(); ++i) set.images.push_back(array.data() + i * set.image_bytes());
  set.paths.resize(labels.size());
  set.labels = std::move(labels);
  Images images;
  images.given_.array = Dataset{std::move(classes), std::move(set), {}};
  images.owners_.emplace_back(array);
  return images;
}

Images Images::of_list(const std::vector<std::variant<Pixels<3>, Path>>& items,
                       const std::vector<int>& labels, const std::vector<std::string>& classes) {
  Images images;
  for (size_t i = 0; i < items.size(); ++i) {
    Entry& entry = images.given_.list.emplace_back();
    if (labels.at(i) >= 0) entry.label = classes.at(labels[i]);
    if (const Path* path = std::get_if<Path>(&items[i])) {
      entry.path = *path;
      continue;
    }
    const auto& pixels = std::get<Pixels<3>>(items[i]);
    const auto side = [&](int axis) { return static_cast<int>(pixels.shape(axis)); };
    entry.pixels = {pixels.data(), side(0), side(1), side(2)};
    images.owners_.emplace_back(pixels);
  }
  return images;
}

}  // namespace conmatch::python
