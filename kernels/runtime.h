// A device's memory, and its one ordered stream of work.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "kernels/dtype.h"

namespace conmatch {

constexpr size_t kMaxStagedBytes = 16 << 20;

// Sizes are in bytes. A function that queues work may return before the device has done it.
class Runtime {
 public:
  Runtime() = default;
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  virtual ~Runtime() = default;

  virtual std::string name() const = 0;
  virtual bool is_cuda() const = 0;
  // Returns the dtype of activations in which the device trains fastest.
  virtual DType fastest_type() const = 0;
  // Binds the calling thread to this device, as opening it did. Other code may have chosen another GPU since.
  virtual void make_current() {}

  // Throws when the device is out of memory.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  // Returns the GPU memory in use, or on the CPU the peak memory of the process.
  virtual size_t bytes_held() const = 0;
  virtual size_t bytes_free() const = 0;

  virtual void zero(void* to, size_t bytes) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void upload(void* to, const void* host, size_t bytes) = 0;
  // Queues a pinned upload of at most kMaxStagedBytes. `fill` writes straight into the pinned memory.
  virtual void stage(void* to, size_t bytes, const std::function<void(void* host)>& fill) = 0;
  // Queues a copy to the host. The returned function waits for that copy alone, and delivers it.
  virtual std::function<void(void* host)> download(const void* from, size_t bytes) = 0;
  virtual void synchronize() = 0;

  // Returns a function that replays the work that `step` queues. Capturing runs none of that work.
  virtual std::function<void()> capture(const std::function<void()>& step) = 0;
  // Queues the work of `step` now, in the launches that its capture would have, so that a profiler sees them.
  virtual void run_as_captured(const std::function<void()>& step) { step(); }

  // Returns a kernel's workspace. Work is ordered, so it may be released once its last user is queued.
  template <class T>
  std::shared_ptr<T[]> scratch(size_t count) {
    return std::static_pointer_cast<T[]>(borrow(count * sizeof(T)));
  }
  // This allocates workspaces. The engine points it at its arena.
  std::function<std::shared_ptr<void>(size_t)> borrow = [this](size_t bytes) { return allocate(bytes); };
};

}  // namespace conmatch
