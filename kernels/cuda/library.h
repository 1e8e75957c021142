// cuDNN, cuBLAS and NCCL are opened at run time, so that one binary starts on any machine.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/error.h"

namespace conmatch::cuda {

// The address of a function in a shared library, or null if either is missing. The library is sought where
// the dynamic loader looks, and then in Python's nvidia-* wheels.
void* find_symbol(const char* library, const char* name);

// Why `find_symbol` could not open the library, or an empty string if it could.
std::string load_error(const char* library);

// What to give `pip install` to get a library.
inline std::string wheel_of(const std::string& library) {
  const std::string suffix = text("-cu", CUDART_VERSION / 1000);
  if (library.starts_with("libcudnn")) return "nvidia-cudnn" + suffix;
  if (library.starts_with("libnccl")) return "nvidia-nccl" + suffix;
  const std::string major = library.substr(library.rfind('.') + 1);
  return major == "12" ? "nvidia-cublas-cu12" : text("'nvidia-cublas==", major, ".*'");
}

// Throws, with the cause and the remedy, if the library or the function is missing.
template <class Function>
Function* import_function(const std::string& library, const char* name) {
  void* address = find_symbol(library.c_str(), name);
  if (address != nullptr) return reinterpret_cast<Function*>(address);
  const std::string cause = load_error(library.c_str());
  require(!cause.empty(), library, " is too old to have ", name, "; update it, as by pip install --upgrade ",
          wheel_of(library));
  fail("cannot load ", library, " (", cause, "); run pip install ", wheel_of(library),
       ", or name its folder in LD_LIBRARY_PATH");
}

}  // namespace conmatch::cuda

// Declares a member that points to the library's function of the same name and type.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define CONMATCH_IMPORT(library, function) \
  decltype(&::function) function = ::conmatch::cuda::import_function<decltype(::function)>(library, #function)
// NOLINTEND(bugprone-macro-parentheses)
