// A run's files of JSON lines, made small enough to draw.
#pragma once

#include <nlohmann/json.hpp>

#include "engine/files.h"

namespace conmatch {

using Json = nlohmann::json;

// Discarded unless `source` is JSON of a modest depth.
Json parse_json(std::string_view source);

// One pass, in bounded memory. A file that is missing counts as empty.
//   curves   {name: {x, y}} for each number, those of inner objects as "object/name"
//   stages   [{name, first, last}]
//   records  [{step, accuracy, seconds}] of each evaluation that was the best so far
//   last     the last line;  evaluated: the last one with an accuracy
//   skipped  how many lines could not be used
Json read_log(const Path& path);

}  // namespace conmatch
