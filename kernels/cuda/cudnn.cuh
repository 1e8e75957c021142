// cuDNN's convolutions between our own element-wise passes: a candidate beside the fused kernel.
#pragma once

#include "kernels/cuda/stream.cuh"

namespace conmatch::cuda {

class Cudnn {
 public:
  virtual ~Cudnn() = default;
  // Whether cuDNN has a deterministic algorithm for every part of the problem.
  virtual bool supports(const ConvForward& conv) = 0;
  virtual bool supports(const ConvBackward& conv) = 0;
  virtual void run(const ConvForward& conv) = 0;
  virtual void run(const ConvBackward& conv) = 0;
};

#ifdef CONMATCH_CUDNN
// Throws if the library is not installed.
std::unique_ptr<Cudnn> open_cudnn(Stream& stream);
// The installed version, such as 91900 for 9.19.0, or 0 if there is none. It loads only cuDNN's small parts.
size_t cudnn_version();
#else
inline std::unique_ptr<Cudnn> open_cudnn(Stream&) {
  fail("this program was built without cudnn.h; install cuDNN 9 with its headers, and build it again");
}
inline size_t cudnn_version() { return 0; }
#endif

}  // namespace conmatch::cuda
