// Data sets that come as a few large files, as their publishers made them: the formats of data/formats/.
#pragma once

#include <optional>

#include "data/dataset.h"

namespace conmatch {

// `source` is a data set's folder or archive, a folder up to two levels above that, or one of its files.
// Nothing if it is none of these. With `extra`, the images that the publisher offers for use without labels
// follow the training images, labeled -1.
// `is_idx` hears whether that is its format.
std::optional<Dataset> read_benchmark(const Path& source, bool extra, bool* is_idx = nullptr);

// The images that `source` offers for use without labels: those of the one file, if it names a file of
// images; otherwise the training and the extra images. Nothing if it is no benchmark.
std::optional<ImageSet> read_benchmark_images(const Path& source);

// `data` itself if it exists. Otherwise the folder into which `data fetch` puts the data set of that name.
// Throws if that is missing too.
Path locate_data(const Path& data);

}  // namespace conmatch
