// What a report takes from the arrays that diagnostics leave in a run. Both throw if a file is damaged.
#pragma once

#include "tools/report/logs.h"

namespace conmatch {

// {step, classes, mistakes}, or null if the run has no predictions. Without `images` there are no mistakes.
Json read_predictions(const Path& run, bool images);

// The t-SNE of up to `most` snapshots, spread over the run and ending with the last.
Json map_features(const Path& run, int most);

}  // namespace conmatch
