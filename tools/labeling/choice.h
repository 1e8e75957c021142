// Chooses the images that a user should label next.
#pragma once

#include "ssl/inference/predictor.h"
#include "ssl/inference/reference.h"
#include "tools/labeling/page.h"

namespace conmatch {

// Returns up to `count` images, with the model's guesses if it has classes. It skips those that have a label,
// or had one in the model's run, and all but one of equal images.
std::vector<PageItem> choose_to_label(const Predictor& predictor, const std::optional<Reference>& reference,
                                      const ImageSet& images, const std::vector<bool>& has_label, int count,
                                      int seed);

}  // namespace conmatch
