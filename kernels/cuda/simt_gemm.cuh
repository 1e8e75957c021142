// Small fp32 GEMMs on the CUDA cores: a classifier's head, ConMatch's estimator.
#pragma once

#include "kernels/cuda/stream.cuh"

namespace conmatch::cuda::simt_gemm {

bool supports(const Matmul& gemm);
void run(Stream& stream, const Matmul& gemm);

}  // namespace conmatch::cuda::simt_gemm
