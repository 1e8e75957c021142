// cuDNN and cuBLAS are opened at run time, so that one binary starts on any machine.
#pragma once

#include "kernels/error.h"

namespace conmatch::cuda {

// The address of a function in a shared library, or null if either is missing.
void* find_symbol(const char* library, const char* name);

template <class Function>
Function* import_function(const std::string& library, const char* name) {
  void* address = find_symbol(library.c_str(), name);
  require(address != nullptr, "cannot load ", name, " from ", library,
          "; LD_LIBRARY_PATH can name its folder");
  return reinterpret_cast<Function*>(address);
}

}  // namespace conmatch::cuda

// Declares a member that points to the library's function of the same name and type.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define CONMATCH_IMPORT(library, function) \
  decltype(&::function) function = ::conmatch::cuda::import_function<decltype(::function)>(library, #function)
// NOLINTEND(bugprone-macro-parentheses)
