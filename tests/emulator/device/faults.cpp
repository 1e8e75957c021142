#include "tests/emulator/device/faults.h"

#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "tests/emulator/device/global_memory.h"
#include "tests/emulator/device/scheduler.h"
#include "tests/emulator/device/shared_memory.h"

namespace conmatch::emulator {
namespace {

struct sigaction previous_actions[NSIG];

void print(const char* message) {
  std::fprintf(stderr, "emulator: %s", message);
  if (const char* kernel = running_kernel()) {
    const auto& [thread, block, block_size, grid_size] = position;
    std::fprintf(stderr, ", in block (%u, %u, %u), thread (%u, %u, %u) of the kernel that takes %s", block.x,
                 block.y, block.z, thread.x, thread.y, thread.z, kernel);
  }
  std::fputc('\n', stderr);
}

// Null if the fault has nothing to do with the device.
const char* cause_of(int signal, const void* address) {
  if (in_device_range(address)) {
    return DeviceAccess::is_open() ? "access outside any allocation of device memory"
                                   : "host code touched device memory";
  }
  if (running_kernel() == nullptr) return nullptr;
  if (signal == SIGILL || signal == SIGTRAP) return "misaligned access, or another trap";
  if (signal == SIGFPE) return "integer division by zero";
  return near_shared_memory(address) ? "access outside shared memory" : "wild pointer or stack overflow";
}

// The faulting instruction runs again on return, and then meets the previous handler.
void on_fault(int signal, siginfo_t* info, void* /*context*/) {
  if (const char* cause = cause_of(signal, info->si_addr)) print(cause);
  sigaction(signal, &previous_actions[signal], nullptr);
}

}  // namespace

void die(const char* format, ...) {
  char message[512];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  print(message);
  std::abort();
}

void watch_for_faults() {
  // The handler needs a stack of its own when a fiber has overflowed.
  static char handler_stack[1 << 16];
  stack_t stack{};
  sigaltstack(nullptr, &stack);
  if ((stack.ss_flags & SS_DISABLE) != 0) {
    stack = {.ss_sp = handler_stack, .ss_flags = 0, .ss_size = sizeof handler_stack};
    sigaltstack(&stack, nullptr);
  }

  struct sigaction action {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE}) {
    struct sigaction previous {};
    sigaction(signal, &action, &previous);
    if (previous.sa_sigaction != on_fault) previous_actions[signal] = previous;
  }
}

}  // namespace conmatch::emulator
