// These functions turn a list of image files into an ImageSet.
#pragma once

#include <unordered_map>

#include "data/images/decoded_image.h"
#include "data/images/file_ids.h"
#include "data/load.h"

namespace conmatch {

// An image in a program's memory, as uint8 [H, W, C]. Its 1 to 4 channels are those of a DecodedImage.
struct PixelView {
  const uint8_t* data = nullptr;
  int height = 0, width = 0, channels = 0;

  size_t bytes() const { return size_t{1} * height * width * channels; }
};

// An Entry is one image file, before it is decoded.
struct Entry {
  std::string path, label{};  // An unlabeled image has an empty label.
  int row = 0;                // This is the entry's row in its CSV list, or 0 if it comes from none.
  bool corrects = false;      // This says that its list is an audit's, and so may change a label.
  PixelView pixels{};         // If these are given, they take the place of a file.

  DecodedImage decode(const DecodeOptions& options) const;
};

// ClassNumbers maps a class name to its index in `classes`, and appends new names. The empty name maps to -1.
class ClassNumbers {
 public:
  explicit ClassNumbers(std::vector<std::string>& classes);
  int operator()(const std::string& name);

 private:
  std::vector<std::string>& classes_;
  std::unordered_map<std::string, int> numbers_{{"", -1}};
};

// Returns the cache's name for one part of a source, such as "train", however the user spelt its path.
std::string cache_name(const Path& source, const char* part);

struct ReadOptions {
  bool finds_pixel_range = false;  // Without a range in the spec, this finds one from the images.
  bool* resized = nullptr;         // This is set to true if an image had another size.
};

// Returns the readable images in order, cached under `name`. The other files are added to `data.skipped`, and
// new labels to `data.classes`. A range that is found goes to `data.decoding`. `spec` must give the height,
// width and channels.
ImageSet read_files(const std::vector<Entry>& entries, const std::string& name, const ResizeSpec& spec,
                    Dataset& data, const ReadOptions& options = {});

// Returns the same images in the shape of `spec`, cached under `name`. Throws if one cannot be resized.
ImageSet resize_all(ImageSet set, const std::string& name, const ResizeSpec& spec);

// Returns the end of a message about too few images: how many files were skipped, and why the first was.
std::string about_skipped(const std::vector<Skipped>& skipped);

}  // namespace conmatch
