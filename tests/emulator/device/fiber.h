// A stack that can be left and resumed. Fibers switch straight to each other, and never end.
#pragma once

#include <boost/context/fiber.hpp>
#include <cstddef>

namespace conmatch::emulator {

class Fiber {
 public:
  // Stands for the host thread's own stack.
  Fiber() = default;

  // Calls `body`, which must not return, when first switched to.
  explicit Fiber(void (*body)(Fiber& self));

  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Suspends this fiber, which must be the running one, until another switches back to it.
  void switch_to(Fiber& next);

 private:
  boost::context::fiber suspended_;

  // AddressSanitizer has to be told which stack is in use.
  const void* stack_bottom_ = nullptr;
  size_t stack_bytes_ = 0;
  [[maybe_unused]] void* sanitizer_state_ = nullptr;
};

}  // namespace conmatch::emulator
