// CIFAR-10 and CIFAR-100, binary version: records of one or two label bytes, then three planes of 32x32.
#include <algorithm>

#include "data/formats/format.h"
#include "kernels/error.h"

namespace conmatch {
namespace {

constexpr int kSide = 32, kPlane = kSide * kSide;

struct Layout {
  int classes, label_bytes;  // the last label byte is the fine label
  std::vector<std::string> train, test;
  std::string names;

  bool owns(const std::string& name) const {
    return std::ranges::count(train, name) + std::ranges::count(test, name) > 0;
  }
};

const Layout kLayout10{
    10,
    1,
    {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin"},
    {"test_batch.bin"},
    "batches.meta.txt"};
const Layout kLayout100{100, 2, {"train.bin"}, {"test.bin"}, "fine_label_names.txt"};

ImageSet read_records(const Path& folder, const std::vector<std::string>& files, const Layout& layout) {
  std::vector<uint8_t> pixels;
  std::vector<int> labels;
  const size_t record = layout.label_bytes + 3 * kPlane;
  for (const std::string& name : files) {
    const Path path = folder / name;
    const std::string bytes = read_file(path);
    require(!bytes.empty(), path.string(), " is empty");
    require(bytes.size() % record == 0, path.string(), " is truncated: its ", bytes.size(),
            " bytes are not a whole number of records of ", record);
    pixels.reserve(pixels.size() + bytes.size());
    for (size_t planes = layout.label_bytes; planes < bytes.size(); planes += record) {
      const int label = static_cast<uint8_t>(bytes[planes - 1]);
      require(label < layout.classes, path.string(), " is damaged: record ", planes / record,
              " has the label ", label, ", and there are ", layout.classes, " classes");
      labels.push_back(label);
      for (int i = 0; i < 3 * kPlane; ++i) pixels.push_back(bytes[planes + i % 3 * kPlane + i / 3]);
    }
  }
  return {kSide, kSide, 3, std::move(pixels), std::move(labels)};
}

// One name a line. Without the file, classes go by their numbers.
std::vector<std::string> read_names(const Path& path, int classes) {
  std::vector<std::string> names;
  if (!exists(path)) {
    for (int label = 0; label < classes; ++label) names.push_back(std::to_string(label));
    return names;
  }
  std::string contents = read_file(path);
  if (contents.starts_with("\xEF\xBB\xBF")) contents.erase(0, 3);
  std::istringstream lines(contents);
  for (std::string line; std::getline(lines >> std::ws, line);)
    names.push_back(line.erase(line.find_last_not_of(" \t\r") + 1));
  require(std::ssize(names) == classes && contents.find('\0') == contents.npos, path.string(),
          " should name ", classes, " classes, one a line, in UTF-8; it has ", names.size(), " lines");
  return names;
}

Dataset read_folder(const Path& folder, const Layout& layout) {
  return {read_names(folder / layout.names, layout.classes), read_records(folder, layout.train, layout),
          read_records(folder, layout.test, layout)};
}

}  // namespace

extern const DataFormat kCifar10{[](const std::string& name) { return kLayout10.owns(name); },
                                 [](const Path& folder) { return read_folder(folder, kLayout10); }};
extern const DataFormat kCifar100{[](const std::string& name) { return kLayout100.owns(name); },
                                  [](const Path& folder) { return read_folder(folder, kLayout100); }};

}  // namespace conmatch
