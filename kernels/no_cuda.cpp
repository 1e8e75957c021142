// Stands in for cuda/ in a build without nvcc.
#include "kernels/backend.h"

namespace conmatch {

std::unique_ptr<Backend> open_cuda(int) { fail("no usable GPU: this program was built without CUDA (nvcc)"); }

std::unique_ptr<Backend> open_paper_card(int) {
  fail("planning a CUDA step needs a program built with nvcc");
}

}  // namespace conmatch
