// The CPU's hand-written kernels. They take any shape.
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/simd.h"

namespace conmatch::cpu {

struct Kernel {
  InstructionSet set;
  bool winograd;  // for the layers that it fits; all others are convolved directly

  std::string name() const { return text(winograd ? "winograd-" : "direct-", name_of(set)); }
};

void run(Backend& backend, const Kernel& kernel, const ConvForward& conv);
void run(Backend& backend, const Kernel& kernel, const ConvBackward& conv);
void run(Backend& backend, const Kernel& kernel, const Matmul& product);

}  // namespace conmatch::cpu
