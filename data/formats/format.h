// A format says which file names are its own, and reads a folder that has any of them.
#pragma once

#include "data/dataset.h"

namespace conmatch {

struct DataFormat {
  bool (*owns)(const std::string& file_name);
  Dataset (*read)(const Path& folder);
};

}  // namespace conmatch
