// A program that hosts the engine, such as Python, can end long work early, or just look in on it.
#pragma once

#include <functional>
#include <utility>

namespace conmatch {

// While an InterruptCheck lives, the long loops of its thread often call its function, which may throw.
class InterruptCheck {
 public:
  explicit InterruptCheck(std::function<void()> check)
      : check_(std::move(check)), outer_(std::exchange(innermost(), this)) {}
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;
  ~InterruptCheck() { innermost() = outer_; }

  static void run() {
    if (innermost() != nullptr) innermost()->check_();
  }

 private:
  static const InterruptCheck*& innermost() {
    thread_local const InterruptCheck* check = nullptr;
    return check;
  }

  std::function<void()> check_;
  const InterruptCheck* outer_;
};

}  // namespace conmatch
