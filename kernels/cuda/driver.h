// Opening a GPU. Whatever stands in the way is reported in one line, with its cause and its remedy.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace conmatch::cuda {

// Makes GPU `index` the current one and returns its properties. `kernel` is the entry point of any of our
// kernels: loading it shows that the program has code for this GPU.
// Throws NoGpuError if the machine has no GPU, and Error if it has one that cannot be used.
cudaDeviceProp select_gpu(int index, const void* kernel);

// The latest CUDA version that the driver supports, and the driver's own version where Linux tells it.
std::string driver_version();

}  // namespace conmatch::cuda
