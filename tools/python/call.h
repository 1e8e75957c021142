// A Call runs the engine for Python: without the GIL, and looking in on the interpreter ten times a second.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <mutex>
#include <vector>

#include "kernels/messages.h"
#include "tools/python/thread_state.h"

namespace conmatch::python {

namespace nb = nanobind;

// Paths need not be UTF-8, so text goes to Python as a file's name does.
nb::str to_str(const std::string& text);

class Call {
 public:
  // `listener` is a Listener of _listener.py.
  explicit Call(nb::handle listener) : listener_(listener) {}

  // Whatever Python raises meanwhile, such as KeyboardInterrupt, ends the work and is raised by this call.
  void run(const std::function<void()>& work);

  // The rest are for that work. Any thread may post a message, which the listener gets on the calling thread.
  void post(const Message& message);
  // Passes on the messages and runs the signal handlers, unless that has just been done.
  void poll();
  // Takes the GIL, passes on the messages, and calls `visit` with the listener.
  void with_listener(const std::function<void(nb::handle)>& visit);
  // From now on the work ends itself once `has_raised`, so that it can save first.
  void defer_exceptions() { defers_ = true; }
  bool has_raised() const { return static_cast<bool>(raised_); }

 private:
  nb::handle listener_;
  ThreadState pythons_;
  std::mutex mutex_;
  std::vector<Message> messages_;
  std::chrono::steady_clock::time_point next_poll_;
  std::exception_ptr raised_;
  bool defers_ = false;
};

}  // namespace conmatch::python
