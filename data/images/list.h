// CSV lists of image files, as spreadsheets save them.
#pragma once

#include "data/images/files.h"

namespace conmatch {

enum class Labels { kRead, kIgnored };

// The rows below the header, with their paths as they are written. It opens no file; `name` is for messages.
std::vector<Entry> parse_list(std::string_view bytes, const std::string& name, Labels labels);

// With paths that lead to the files. Where labels are read, an image comes once, and labels that conflict are
// refused, as are those that differ only in case from each other or from one of `classes`.
std::vector<Entry> read_list(const Path& list, Labels labels, const std::vector<std::string>& classes = {});

// Throws if there are any, with the first few on one line, so that a list can be mended in one go.
void refuse_faults(const Path& list, const std::vector<std::string>& faults);

}  // namespace conmatch
