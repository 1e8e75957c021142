#include "kernels/cuda/driver.h"

#include <cstdlib>

#include "kernels/cuda/hardware.h"

namespace conmatch::cuda {
namespace {

constexpr int kMinCapability = 75;
// A GPU with less free memory than this cannot hold even the libraries' workspaces.
constexpr size_t kMinFreeBytes = size_t{256} << 20;

// A program runs on every driver of its own major CUDA version, or of a later one.
constexpr int kCudaMajor = CUDART_VERSION / 1000;
constexpr int kMinDriver = kCudaMajor == 12 ? 525 : 580;

constexpr const char* kFreeTheGpu =
    "stop the programs that use it, which nvidia-smi lists, or choose another GPU with --device cuda:N";

template <class Kind = Error, class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail<Kind>("no usable GPU: ", parts...);
}

// CUDA writes version 12.4 as 12040.
std::string dotted(int version) { return text(version / 1000, ".", version % 1000 / 10); }

// The result is 0 without a driver.
int driver_cuda_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

// Explains why the runtime could not count the GPUs.
[[noreturn]] void refuse_driver(cudaError_t status) {
  require_gpus_not_hidden();
  const int driver = driver_cuda_version();
  const bool is_missing = status == cudaErrorInsufficientDriver && driver == 0;
  const bool is_stub = status == cudaErrorStubLibrary;
  const bool sees_none = status == cudaErrorNoDevice;
  if ((is_missing || is_stub || sees_none) && !has_nvidia_gpu()) {
    refuse<NoGpuError>("this machine shows no NVIDIA GPU", sees_none ? "" : " and has no NVIDIA driver");
  }

  if (is_missing) {
    refuse("the NVIDIA driver is not installed; install version ", kMinDriver,
           " or later, or start the container with --gpus all");
  }
  if (is_stub) {
    refuse("libcuda.so.1 is the toolkit's stub, not the driver; take the stubs folder off LD_LIBRARY_PATH");
  }
  if (status == cudaErrorInsufficientDriver) {
    refuse("the NVIDIA driver is too old: it supports CUDA ", dotted(driver), ", and this program needs ",
           kCudaMajor, ".0; update it to version ", kMinDriver, " or later",
           driver >= 12000 ? text(", or build with nvcc ", dotted(driver)) : "");
  }
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"); sees_none && visible != nullptr) {
    refuse("CUDA_VISIBLE_DEVICES='", visible, "' names no GPU; unset it, or see nvidia-smi -L for the GPUs");
  }
  if (sees_none) {
    refuse("the NVIDIA driver sees no GPU; check with nvidia-smi that its kernel module is loaded, and that ",
           "this job or container was given a GPU");
  }
  if (status == cudaErrorSystemDriverMismatch || status == cudaErrorCompatNotSupportedOnDevice) {
    refuse("the NVIDIA driver's library and its kernel module differ in version; reboot after a driver ",
           "update, or take CUDA's compat folder off the library path");
  }
  refuse("the NVIDIA driver did not start (", cudaGetErrorString(status),
         "); check it with nvidia-smi, and reboot or reinstall it");
}

// Explains why a GPU that the driver lists could not be started or could not load our code.
void check_start(cudaError_t status, const cudaDeviceProp& gpu) {
  const int capability = 10 * gpu.major + gpu.minor;
  switch (status) {
    case cudaSuccess: return;
    case cudaErrorMemoryAllocation: refuse(gpu.name, " is full; ", kFreeTheGpu);
    case cudaErrorDevicesUnavailable: refuse(gpu.name, " is busy or reserved for one process; ", kFreeTheGpu);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorJitCompilerNotFound:
      refuse("this program has no code for ", gpu.name, "; build it with -DCONMATCH_CARDS=", capability);
    case cudaErrorUnsupportedPtxVersion:
      refuse("this program has only PTX for ", gpu.name, ", which a driver for CUDA ",
             dotted(driver_cuda_version()), " cannot compile; update the driver, or build with ",
             "-DCONMATCH_CARDS=", capability);
    default: refuse(gpu.name, " did not start (", cudaGetErrorString(status), "); check it with nvidia-smi");
  }
}

}  // namespace

cudaDeviceProp select_gpu(int index, const void* kernel) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) refuse_driver(status);
  require(index < count, "no GPU ", index, ": this machine has ", count, ", numbered from 0");

  cudaDeviceProp gpu{};
  if (const cudaError_t status = cudaGetDeviceProperties(&gpu, index); status != cudaSuccess) {
    refuse_driver(status);
  }
  if (10 * gpu.major + gpu.minor < kMinCapability) {
    refuse(gpu.name, " is too old: it has compute capability ", gpu.major, ".", gpu.minor,
           "; use a GPU of 7.5 or later, such as a T4", count > 1 ? ", with --device cuda:N" : "");
  }

  check_start(cudaSetDevice(index), gpu);
  check_start(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 0), gpu);
  size_t free = 0;
  size_t total = 0;
  check_start(cudaMemGetInfo(&free, &total), gpu);
  if (free < kMinFreeBytes) {
    refuse(gpu.name, " is full, with ", free >> 20, " of ", total >> 20, " MiB free; ", kFreeTheGpu);
  }
  return gpu;
}

std::string driver_version() {
  const std::string module = kernel_module_version();
  return text("CUDA ", dotted(driver_cuda_version()), module.empty() ? "" : " driver ", module);
}

}  // namespace conmatch::cuda
