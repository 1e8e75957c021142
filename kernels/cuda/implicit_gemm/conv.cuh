// The convolution as an implicit GEMM on the tensor cores: any odd kernel, stride and map size, and groups.
#pragma once

#include "kernels/cuda/stream.cuh"

namespace conmatch::cuda::implicit_gemm {

bool supports(const ConvShape& shape);
void run(Stream& stream, const ConvForward& conv);
void run(Stream& stream, const ConvBackward& conv);

}  // namespace conmatch::cuda::implicit_gemm
