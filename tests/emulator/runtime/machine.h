// The emulated machine, which a test describes in environment variables to play a user's first run.
//
//   CONMATCH_EMULATOR_CAPABILITY  The GPU's compute capability, such as 75. The default is 90.
//   CONMATCH_EMULATOR_DRIVER      The driver's CUDA version, such as 12040, or 0 for no driver.
//   CONMATCH_EMULATOR_CUDNN       cuDNN's version, such as 91900.
//   CONMATCH_EMULATOR_USED_MIB    The memory that other programs hold.
//   CONMATCH_EMULATOR_ERROR       CALL:CODE makes a runtime call fail with that error code. The call is
//                                 cudaGetDeviceCount, cudaSetDevice, cudaFuncSetAttribute or
//                                 cudnnSetConvolutionGroupCount.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace conmatch::emulator {

int machine_setting(const char* variable, int fallback);

int compute_capability();
// The most shared memory that a block may opt in to.
size_t max_shared_bytes();

// The error that CONMATCH_EMULATOR_ERROR gives this call, or cudaSuccess.
cudaError_t injected_error(const std::string& call);

}  // namespace conmatch::emulator
