// Loading what a user names as images of one size: benchmarks, folders of image files, and CSV lists of them.
#pragma once

#include "data/dataset.h"

namespace conmatch {

// The shape that images are brought to, as `decoding.fit` says.
struct ResizeSpec {
  int height = 0, width = 0;  // With 0, images that share a size of up to 96 stay as they are.
  int default_side = 64;      // With 0 above, any other images get this side.
  int channels = 0;           // With 0, a benchmark keeps its channels, and image files get 3.
  bool use_cache = true;      // False leaves the cache of decoded images unread and unwritten.
  Decoding decoding{};        // Without a pixel range, `load_data` finds one from the training images.
};

// These settle what a CSV list leaves unclear. An empty one is found by the rules in docs/images.md.
struct ListOptions {
  std::string path_column{}, label_column{};
  Path image_folder{};
  std::optional<std::string> no_label{};  // Only this label, and an empty one, mark an unlabeled image.
};

struct GivenData;

struct DataRequest {
  Path data;
  Path test{}, unlabeled{}, add_labels{};  // Each may be empty. `add_labels` has one list on each line.
  int unlabeled_count = 0;  // This keeps the first so many of the extra and `unlabeled` images. 0 keeps all.
  bool extra = true;        // This takes the unlabeled images that a benchmark comes with.
  bool published_folds = true;  // False leaves the data set's `folds` empty.
  double holdout = 0;           // This share of each class's labeled images becomes the test set.
  ResizeSpec resize{};
  ListOptions list{};
  const GivenData* given = nullptr;  // If this is set, it takes the place of `data`.
};

// These three throw if there are no usable images. They list unreadable files in the result's `skipped`.
Dataset load_data(const DataRequest& request);
// Returns about how many images `load_data` would load, without decoding a file.
int count_images(const DataRequest& request);
// Loads a test set, or all labeled images if the source has none, as `test`.
// Its classes are spelt as those of `classes` that they stand for.
Dataset load_test_set(const Path& source, const ResizeSpec& spec, const ListOptions& list = {},
                      const std::vector<std::string>& classes = {});
// Loads all images in these files and folders, at any depth, as `train` without labels. `spec` must give the
// sides. If it has no pixel range, one may be found from these images, as for training.
Dataset load_images(const std::vector<Path>& sources, const ResizeSpec& spec, const ListOptions& list = {},
                    bool finds_pixel_range = false);
// Brings the images that a program gives to the shape of `spec`. Throws if one of them cannot be read.
ImageSet load_given_images(const GivenData& given, const ResizeSpec& spec, bool finds_pixel_range = false);

// Returns the index in `classes` of the class that each name stands for, or -1 if there is none.
std::vector<int> match_classes(const std::vector<std::string>& names,
                               const std::vector<std::string>& classes);

// Posts a warning for each file that was skipped.
void warn_of_skipped(const Dataset& data);
// Throws if a file was skipped, for a caller whose results go by position.
void refuse_skipped(const Dataset& data);

}  // namespace conmatch
