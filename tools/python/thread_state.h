// Python and the engine take turns on one thread, and each has its own locale and current GPU there.
#pragma once

#include <clocale>

namespace conmatch::python {

// This notes the thread's locale and CUDA context when it is made.
class ThreadState {
 public:
  ThreadState();
  void restore() const;

  // The engine reads numbers as the programs do, whatever Python's locale.
  static void use_c_locale();

 private:
  locale_t locale_;
  void* context_ = nullptr;
};

}  // namespace conmatch::python
