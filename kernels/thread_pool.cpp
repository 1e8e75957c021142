// A loop ends when its tasks are done, and not at a barrier that every thread must reach. So a worker that
// another program has pushed off its core delays nothing, unless it is in the middle of a task.
#include "kernels/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/host_limits.h"
#include "kernels/interrupt.h"

namespace conmatch {
namespace {

// The loops of a step mostly follow each other sooner than a sleeping thread would wake.
constexpr auto kLongestPoll = std::chrono::microseconds(200);

thread_local bool is_in_task = false;
thread_local int chosen_threads = 0;
thread_local int default_threads = 0;

// A Signal lets threads wait for a condition on atomics. They poll for a moment, and then sleep.
class Signal {
 public:
  void wait(const auto& is_ready, const auto& between_polls) {
    const auto deadline = std::chrono::steady_clock::now() + kLongestPoll;
    while (!is_ready() && std::chrono::steady_clock::now() < deadline) between_polls();
    if (is_ready()) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, is_ready);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    mutex_.lock();  // A thread that has just found the condition false is asleep after this.
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_ = 0;
};

class ThreadPool {
 public:
  const int size;

  // If the system refuses a thread, the pool works with fewer.
  explicit ThreadPool(int threads) : size(threads) {
    try {
      while (std::ssize(workers_) + 1 < size) workers_.emplace_back(&ThreadPool::serve, this);
    } catch (const std::system_error&) {
      return;
    }
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() {
    is_closing_ = true;
    has_work_.notify();
    for (std::thread& worker : workers_) worker.join();
  }

  void run(int count, const std::function<void(int)>& task) {
    task_ = &task;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    has_work_.notify();
    run_tasks();
    is_done_.wait([this] { return unfinished_ == 0; }, [] {});
    if (has_failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  // Yielding hands the core to any other program that wants it.
  void serve() {
    while (!is_closing_) {
      has_work_.wait([this] { return unclaimed_ > 0 || is_closing_; }, std::this_thread::yield);
      run_tasks();
    }
  }

  // The loop cannot end while a claimed task is unfinished, so `task_` and `count_` are read after the claim.
  void run_tasks() {
    is_in_task = true;
    for (int left = unclaimed_; left > 0; left = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      try {
        if (!has_failed_) (*task_)(count_ - left);
      } catch (...) {
        if (!has_failed_.exchange(true)) failure_ = std::current_exception();
      }
      if (--unfinished_ == 0) is_done_.notify();
    }
    is_in_task = false;
  }

  const std::function<void(int)>* task_ = nullptr;
  int count_ = 0;
  std::atomic<int> unclaimed_ = 0, unfinished_ = 0;
  std::atomic<bool> has_failed_ = false, is_closing_ = false;
  std::exception_ptr failure_;
  Signal has_work_, is_done_;
  std::vector<std::thread> workers_;
};

thread_local std::unique_ptr<ThreadPool> pool;

// A forked child has none of the workers, so it can neither use its pool nor destroy it.
void abandon_pool() { [[maybe_unused]] const ThreadPool* abandoned = pool.release(); }

void run_loop(int count, const std::function<void(int)>& task) {
  if (!is_in_task) InterruptCheck::run();
  if (count <= 1 || is_in_task || threads() == 1) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, abandon_pool);
  if (!pool || pool->size != threads()) pool = std::make_unique<ThreadPool>(threads());
  pool->run(count, task);
}

}  // namespace

void set_threads(int count) { chosen_threads = std::max(count, 1); }

int threads() {
  if (chosen_threads > 0) return chosen_threads;
  if (default_threads == 0) share_threads(1, 1);
  return default_threads;
}

void share_threads(int same_mask, int same_cgroup) {
  constexpr long kMaxThreads = 1024;
  long count = std::ssize(allowed_cpus()) / same_mask;
  if (const std::optional<double> quota = cpu_quota())
    count = std::min(count, std::lround(*quota / same_cgroup));
  const char* variable = std::getenv("OMP_NUM_THREADS");
  if (const long asked = variable != nullptr ? std::strtol(variable, nullptr, 10) : 0; asked > 0)
    count = asked;
  default_threads = static_cast<int>(std::clamp(count, 1L, kMaxThreads));
}

std::function<void(int, double)>& cpu::loop_observer() {
  thread_local std::function<void(int, double)> observer;
  return observer;
}

void cpu::parallel(int count, const std::function<void(int)>& task) {
  if (!loop_observer()) return run_loop(count, task);
  const auto start = std::chrono::steady_clock::now();
  run_loop(count, task);
  loop_observer()(count, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

}  // namespace conmatch
