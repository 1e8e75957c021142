// Finding image files in folders, always in the byte order of their names.
#pragma once

#include "data/images/files.h"

namespace conmatch {

struct Listing {
  std::vector<Entry> train, test;
  std::vector<Skipped> skipped;
};

// All files at any depth, as `train`.
Listing list_folder(const Path& folder);

// Class folders, or train/ and test/ or val/ of them. What is in unlabeled/ comes last in `train`.
Listing list_classes(const Path& folder);

}  // namespace conmatch
