// A Source is what one path on the command line holds: a benchmark, or image files that are not decoded yet.
#pragma once

#include <optional>

#include "data/images/folders.h"

namespace conmatch {

// What a program hands over in place of a path: an array, which is read as a NumPy file is, or else a list.
struct GivenData {
  std::optional<Dataset> array;
  std::vector<Entry> list;
};

struct Source {
  Path path;
  bool is_idx = false;  // IDX images keep their size by default, which runs of the first release rely on.
  std::optional<Dataset> benchmark;
  Listing files;

  // Opens a benchmark, a folder of classes or a CSV list, and throws if it cannot. `extra` is as in
  // `read_benchmark`.
  Source(const Path& name, bool extra, const ListRules& rules);
  explicit Source(const GivenData& given);

  bool is_list() const { return !benchmark && !is_directory(path); }
  std::vector<std::string> class_names() const;
  // Keeps only the test set. If there is none, all labeled images become the test set.
  void keep_test_set();
  // Drops this source's test set, and those of its training files that are in the test set of `test`.
  void exclude_test_files(const Source& test);
  // Decodes and resizes the images, and fills in the zeros of `spec` by the rule in data/load.h. If there
  // are deep training images, it fills in the pixel range too.
  Dataset decode(ResizeSpec& spec) &&;
};

// Lists one image file, a CSV list, or a folder at any depth, as `train` and without labels.
Listing list_images(const Path& source, const ListRules& rules);
// Tells whether `list_images` takes that file for a list.
bool has_list_name(const Path& source);

}  // namespace conmatch
