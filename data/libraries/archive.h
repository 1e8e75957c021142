// Zip and tar archives, through libarchive.
#pragma once

#include <functional>

#include "data/formats/file.h"

namespace conmatch {

enum class Choice { kSkip, kKeep, kStop };

// Goes through the archive once, asking about each file that is not hidden. Those that are kept go into
// memory: nothing is written to the disk, so no member's path can do harm.
std::map<Path, File> unpack(const File& packed,
                            const std::function<Choice(const Path& member, int64_t size)>& choose);

}  // namespace conmatch
