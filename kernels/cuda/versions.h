// The versions of NVIDIA's software on this machine, for code that includes none of CUDA's headers.
#pragma once

#include <string>

namespace conmatch::cuda {

// The versions of the driver and of cuDNN, which decide which kernel is fastest, as one line.
// It is empty in a build without CUDA.
std::string software_versions();

}  // namespace conmatch::cuda
