// How a camera was held, through libexif.
#pragma once

#include <string_view>

namespace conmatch {

extern const bool kHasExif;

// 1 to 8, where 1 is upright. `block` starts with "Exif\0\0". Without libexif it is 1, with one warning.
int exif_orientation(std::string_view block);

}  // namespace conmatch
