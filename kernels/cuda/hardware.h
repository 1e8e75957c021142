// What Linux knows of NVIDIA's GPUs and their driver. It needs neither CUDA nor a driver that works.
// Tests set CONMATCH_SYSTEM_ROOT to a folder that takes the place of / here.
#pragma once

#include "kernels/error.h"

namespace conmatch::cuda {

// The machine has no GPU, or the user has hidden them all. Any other error in opening one means that a GPU
// is there and cannot be used.
struct NoGpuError : Error {
  using Error::Error;
};

// Whether the PCI bus or the driver's device files show an NVIDIA GPU.
bool has_nvidia_gpu();

// Throws NoGpuError if CUDA_VISIBLE_DEVICES is empty or -1, the usual ways to ask for the CPU.
void require_gpus_not_hidden();

// The version of the driver's kernel module, such as 580.65.06, or an empty string if none is loaded.
std::string kernel_module_version();

}  // namespace conmatch::cuda
