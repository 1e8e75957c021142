// checkpoint.safetensors: every tensor of the state registry, with a format version and a checksum.
#pragma once

#include "engine/state.h"

namespace conmatch {

// The checkpoint that was at `path` moves to `previous`. State that is not finite is refused.
void write_checkpoint(const Path& path, const Path& previous, const State& state);
void read_checkpoint(const Path& path, const State& state);

}  // namespace conmatch
