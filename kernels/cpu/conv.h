// The CPU's hand-written kernels. They take any shape.
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/simd.h"

namespace conmatch::cpu {

void run(Backend& backend, InstructionSet set, const ConvForward& conv);
void run(Backend& backend, InstructionSet set, const ConvBackward& conv);
void run(Backend& backend, InstructionSet set, const Matmul& product);

}  // namespace conmatch::cpu
