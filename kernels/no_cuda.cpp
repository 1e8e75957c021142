// Stands in for cuda/ in a build without nvcc.
#include "kernels/backend.h"
#include "kernels/communicator.h"

namespace conmatch {

std::unique_ptr<Backend> open_cuda(int) { fail("no usable GPU: this program was built without CUDA (nvcc)"); }

int count_cuda_devices() { return 0; }

std::unique_ptr<Communicator> open_nccl(Backend&, Ranks, const Broadcast&) {
  fail("several GPUs need NCCL, and this program was built without CUDA (nvcc)");
}

std::unique_ptr<Backend> open_paper_card(int) {
  fail("planning a CUDA step needs a program built with nvcc");
}

}  // namespace conmatch
