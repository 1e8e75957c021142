// TIFF, through libtiff.
#pragma once

#include "data/images/picture.h"

namespace conmatch {

extern const bool kHasTiff;

// Its first page.
Picture decode_tiff(const Path& path);

}  // namespace conmatch
