#include "kernels/cuda/library.h"

#include <dlfcn.h>

namespace conmatch::cuda {

void* find_symbol(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);  // stays open for the life of the process
  return handle != nullptr ? dlsym(handle, name) : nullptr;
}

}  // namespace conmatch::cuda
