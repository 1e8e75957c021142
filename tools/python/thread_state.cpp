#include "tools/python/thread_state.h"

#include <dlfcn.h>

namespace conmatch::python {
namespace {

// All CUDA runtimes of a process share the driver's current context. Unlike cudaSetDevice, the driver's calls
// neither start CUDA nor create a context. Without a loaded driver there is nothing to do.
template <class Argument>
void call_driver(const char* name, Argument argument) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return;
  if (void* function = dlsym(driver, name)) reinterpret_cast<int (*)(Argument)>(function)(argument);
  dlclose(driver);
}

}  // namespace

ThreadState::ThreadState() : locale_(uselocale(nullptr)) { call_driver("cuCtxGetCurrent", &context_); }

void ThreadState::restore() const {
  uselocale(locale_);
  if (context_ != nullptr) call_driver("cuCtxSetCurrent", context_);
}

void ThreadState::use_c_locale() {
  static const auto kC = newlocale(LC_ALL_MASK, "C", nullptr);
  uselocale(kC);
}

}  // namespace conmatch::python
