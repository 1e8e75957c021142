#include "tools/python/call.h"

#include "kernels/interrupt.h"
#include "kernels/scope_exit.h"
#include "kernels/thread_pool.h"

namespace conmatch::python {
namespace {

// This is no std::exception, so nothing in the engine takes it for a failure of its own.
struct Interrupted {};

}  // namespace

nb::str to_str(const std::string& text) {
  PyObject* decoded = PyUnicode_DecodeFSDefaultAndSize(text.data(), std::ssize(text));
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

void Call::run(const std::function<void()>& work) {
  const ScopeExit restore_threads([before = threads()] { set_threads(before); });
  if (const int count = nb::cast<int>(listener_.attr("threads")); count > 0) set_threads(count);
  std::exception_ptr failure;
  {
    const nb::gil_scoped_release release;
    const ScopeExit restore_state([this] { pythons_.restore(); });
    ThreadState::use_c_locale();
    const MessageHandler handler([this](const Message& message) { post(message); });
    const InterruptCheck check([this] {
      poll();
      if (has_raised() && !defers_) throw Interrupted();  // NOLINT(bugprone-std-exception-baseclass)
    });
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
  }
  with_listener([](nb::handle) {});
  if (raised_) std::rethrow_exception(raised_);
  if (failure) std::rethrow_exception(failure);
}

void Call::post(const Message& message) {
  const std::scoped_lock lock(mutex_);
  const auto is_bar = [](const Message& each) { return each.kind == Message::kProgress; };
  if (is_bar(message) && !messages_.empty() && is_bar(messages_.back())) messages_.pop_back();
  messages_.push_back(message);
}

void Call::poll() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_poll_) return;
  next_poll_ = now + std::chrono::milliseconds(100);
  with_listener([](nb::handle listener) { listener.attr("poll")(); });
}

void Call::with_listener(const std::function<void(nb::handle)>& visit) {
  constexpr const char* kKinds[] = {"info", "note", "warning", "warning", "progress"};
  std::vector<Message> messages;
  {
    const std::scoped_lock lock(mutex_);
    messages.swap(messages_);
  }
  const ScopeExit restore_state([engines = ThreadState()] { engines.restore(); });
  pythons_.restore();
  const nb::gil_scoped_acquire acquire;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    for (const auto& [kind, words, done] : messages)
      listener_.attr("show")(kKinds[kind], to_str(words), done);
    if (!raised_) visit(listener_);
  } catch (...) {
    if (!raised_) raised_ = std::current_exception();
  }
}

}  // namespace conmatch::python
