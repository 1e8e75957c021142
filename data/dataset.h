// Images in host memory, and the registry of the formats that they come in.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "engine/files.h"

namespace conmatch {

// Reflection by 4 pixels needs the lower limit, and the fixed-point geometry an upper one.
constexpr int kSmallestSide = 8, kLargestSide = 1024;

struct ImageSet {
  int height = 0, width = 0, channels = 0;
  std::vector<uint8_t> pixels;  // NHWC
  std::vector<int> labels;      // -1 where there is none

  int size() const { return static_cast<int>(labels.size()); }
  // Such as "32x32x3".
  std::string image_shape() const;
};

// Per channel, on the 0..1 scale.
struct Normalization {
  std::vector<float> mean, deviation;
};

struct Dataset {
  std::vector<std::string> classes;
  ImageSet train, test;

  Normalization normalization() const;
  uint32_t checksum() const;
  // Of each part, in words: what tells a user how two data sets differ.
  std::map<std::string, std::string> fingerprints() const;
};

// `source` is a data set's folder, a folder up to two levels above that, or one of its files.
Dataset load_dataset(const Path& source);

// Adds the first `count` training images of `more` to the data's, without their labels. 0 means all.
void add_unlabeled(Dataset& data, const ImageSet& more, int count);

// A format says which file names are its own, and reads a folder that has any of them.
struct DataFormat {
  bool (*owns)(const std::string& file_name);
  Dataset (*read)(const Path& folder);
};

// The training images that keep their labels: equally many of each class, in ascending order. A fold is one
// draw, whatever the run's seed, and its smaller splits lie inside its larger ones. 0 labels means all.
std::vector<int> choose_labeled(const Dataset& data, int labels, int fold);

}  // namespace conmatch
