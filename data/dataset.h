// Images on the host, and which of them keep their labels.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/files.h"

namespace conmatch {

// Reflection by 4 pixels needs the lower limit, and the fixed-point geometry an upper one.
constexpr int kSmallestSide = 8, kLargestSide = 1024;

// Images of one size. They lie in memory or in a mapped file, so a copy or a subset moves no pixel.
struct ImageSet {
  int height = 0, width = 0, channels = 0;
  std::vector<const uint8_t*> images;               // each HWC
  std::vector<int> labels;                          // -1 where there is none
  std::vector<std::string> paths;                   // of each image's file; "" where it has none
  std::vector<std::shared_ptr<const void>> owners;  // of the pixels

  ImageSet() = default;
  // `pixels` are NHWC.
  ImageSet(int height, int width, int channels, std::vector<uint8_t> pixels, std::vector<int> labels);

  int size() const { return static_cast<int>(labels.size()); }
  size_t image_bytes() const { return size_t{1} * height * width * channels; }
  // Such as "32x32x3".
  std::string image_shape() const;

  ImageSet subset(std::span<const int> index) const;
  // Throws unless the images have the shape of these, or either set is empty.
  void append(const ImageSet& more);
  // Copies those images, one after another.
  void gather(std::span<const int> index, void* to) const;
  // Asks for them to be fetched from the disk meanwhile.
  void prefetch(std::span<const int> index) const;
};

// Per channel, on the 0..1 scale.
struct Normalization {
  std::vector<float> mean, deviation;
};

struct Skipped {
  std::string path, reason;
};

struct Dataset {
  std::vector<std::string> classes;
  ImageSet train, test;                   // the test set may be empty
  std::vector<std::vector<int>> folds{};  // the publisher's choices of labeled images, if there are any
  std::vector<int> added{};               // training images that keep their labels in every split
  std::vector<Skipped> skipped{};

  // These two read every pixel.
  Normalization normalization() const;
  // Of the whole as `data_checksum`, and of each part in words: what tells a user how two data sets differ.
  std::map<std::string, std::string> fingerprints() const;
};

// The training images that keep their labels: equally many of each class, in ascending order. A fold is one
// draw, whatever the run's seed, and its smaller splits lie inside its larger ones. 0 labels means all. Where
// the publisher has folds of that size, they are taken instead.
std::vector<int> choose_labeled(const Dataset& data, int labels, int fold);

}  // namespace conmatch
