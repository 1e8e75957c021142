// How a runtime call fails.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace conmatch::emulator {

// Returns `error`, after noting it for cudaGetLastError, and the reason for cudaGetErrorString.
cudaError_t refuse(cudaError_t error, const std::string& reason);

}  // namespace conmatch::emulator
