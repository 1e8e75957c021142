// The table of kernels, which nvcc would fill when the program starts.
#pragma once

#include <cstddef>
#include <typeinfo>

#include "tests/emulator/device/scheduler.h"

namespace conmatch::emulator {

// Does nothing if the kernel is known. Messages name a kernel by the type of its parameter.
void register_kernel(const void* function, Invoker invoke, size_t params_bytes, const std::type_info& params);

}  // namespace conmatch::emulator
