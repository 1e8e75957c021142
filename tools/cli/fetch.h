// `conmatch data fetch`: a named data set, from its publisher or a mirror.
#pragma once

#include "engine/files.h"

namespace conmatch {

struct FetchRequest {
  std::string name, mirror;
  Path checksums;
};

int fetch_command(const FetchRequest& request);

}  // namespace conmatch
