// cuDNN and cuBLAS are opened at run time, so that one binary starts on any machine.
#pragma once

namespace conmatch::cuda {

// The address of a function in a shared library, or null if either is missing.
void* find_symbol(const char* library, const char* name);

}  // namespace conmatch::cuda

// Declares a member that points to the library's function of the same name and type.
#define CONMATCH_IMPORT(library, function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>(find_symbol(library, #function))
