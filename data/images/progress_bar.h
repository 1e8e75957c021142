// The progress of a loop, as messages. A loop that ends within half a second sends none.
#pragma once

#include <chrono>
#include <cmath>
#include <mutex>

#include "kernels/error.h"
#include "kernels/interrupt.h"

namespace conmatch {

class ProgressBar {
 public:
  ProgressBar(const char* doing, size_t total) : doing_(doing), total_(total) {}
  ~ProgressBar() {
    if (has_posted_) post_message({Message::kProgress, "", 1});
  }

  // Counts one item as done. Any thread may call it.
  void tick() {
    InterruptCheck::run();
    const std::scoped_lock lock(mutex_);
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
    ++done_;
    if (done_ == total_ || seconds < due_) return;
    due_ = seconds + 0.1;
    has_posted_ = true;
    const double rate = static_cast<double>(done_) / seconds;
    const auto left = static_cast<int>(static_cast<double>(total_ - done_) / rate);
    const std::string words = text(doing_, " ", done_, "/", total_, "  ", std::llround(rate), "/s  ",
                                   left / 60, "m", left % 60 < 10 ? "0" : "", left % 60, "s left");
    post_message({Message::kProgress, words, static_cast<double>(done_) / static_cast<double>(total_)});
  }

 private:
  const char* doing_;
  size_t total_, done_ = 0;
  bool has_posted_ = false;
  double due_ = 0.5;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
};

}  // namespace conmatch
