// WebP, through libwebp.
#pragma once

#include "data/images/picture.h"

namespace conmatch {

extern const bool kHasWebp;

Picture decode_webp(std::string_view bytes);

}  // namespace conmatch
