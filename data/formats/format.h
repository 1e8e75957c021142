// A format says which file names are its own, and reads the files that were found under those names.
#pragma once

#include "data/dataset.h"
#include "data/formats/file.h"

namespace conmatch {

// Notes, such as the names of the classes, are read with a data set but are no sign of one.
enum class Role { kNone, kNotes, kLabels, kImages, kExtraImages };

struct DataFormat {
  std::string_view family;    // formats of one family may be versions of the same data
  bool one_data_set = false;  // all copies are taken to be the publisher's
  bool common_names = false;  // its files' names also occur by chance
  Role (*role)(const std::string& file_name);
  Dataset (*read)(const Files& files);
  ImageSet (*read_images)(const File& file);
};

extern const DataFormat kIdx, kCifar10, kCifar100, kCifar10Python, kCifar100Python, kSvhn, kStl10, kNumpy;

// "0", "1", ...
std::vector<std::string> numbered_classes(int classes);
// Up to the highest label.
std::vector<std::string> numbered_classes(const Dataset& data);
// One name a line. Without that file, classes go by their numbers.
std::vector<std::string> read_class_names(const Files& files, const std::string& name, int classes);

// `labels` come from the file `name`, and must lie in `lowest` to `highest`.
void set_labels(ImageSet& images, std::vector<int> labels, const std::string& name, int lowest, int highest);
void require_sides(const std::string& name, int64_t height, int64_t width);

}  // namespace conmatch
