// cuDNN's convolutions between our own element-wise passes: the rival of the fused kernel.
#pragma once

#include "kernels/cuda/stream.cuh"

namespace conmatch::cuda {

class Cudnn {
 public:
  virtual ~Cudnn() = default;
  // Whether cuDNN has a deterministic algorithm for every part of the job.
  virtual bool supports(const ConvForward& conv) = 0;
  virtual bool supports(const ConvBackward& conv) = 0;
  virtual void run(const ConvForward& conv) = 0;
  virtual void run(const ConvBackward& conv) = 0;
};

// Throws if the library is not installed.
#ifdef CONMATCH_CUDNN
std::unique_ptr<Cudnn> open_cudnn(Stream& stream);
#else
inline std::unique_ptr<Cudnn> open_cudnn(Stream&) { fail("this program was built without cudnn.h"); }
#endif

}  // namespace conmatch::cuda
