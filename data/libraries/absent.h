// What a file of this folder does in a build without its library.
#pragma once

#include <string>

namespace conmatch {

// Throws, saying that `what` needs the CMake option CONMATCH_<name>.
[[noreturn]] void fail_without(const char* name, const std::string& what);

}  // namespace conmatch
