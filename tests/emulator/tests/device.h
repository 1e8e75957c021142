// What the emulator's tests share: a device array, a launch, and a way to watch a process die.
#pragma once

#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <vector>

#include "kernels/cuda/ptx.cuh"
#include "tests/emulator/emulator.h"

namespace conmatch::emulator {

inline cudaStream_t test_stream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

template <class T>
class Array {
 public:
  explicit Array(size_t count) : count_(count) { REQUIRE(cudaMalloc(&data_, bytes()) == cudaSuccess); }
  explicit Array(const std::vector<T>& values) : Array(values.size()) {
    REQUIRE(cudaMemcpyAsync(data_, values.data(), bytes(), cudaMemcpyHostToDevice, test_stream()) ==
            cudaSuccess);
  }
  ~Array() { cudaFree(data_); }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  T* data() const { return data_; }
  size_t bytes() const { return count_ * sizeof(T); }

  std::vector<T> read() const {
    std::vector<T> values(count_);
    REQUIRE(cudaMemcpyAsync(values.data(), data_, bytes(), cudaMemcpyDeviceToHost, test_stream()) ==
            cudaSuccess);
    return values;
  }

 private:
  size_t count_;
  T* data_ = nullptr;
};

template <class Body>
__global__ void call(Body body) {
  body();
}

// Launches a lambda as a kernel.
template <class Body>
cudaError_t launch(dim3 grid, dim3 block, size_t shared_bytes, Body body) {
  void* arguments[] = {&body};
  return cudaLaunchKernel(cuda::entry_point(call<Body>), grid, block, arguments, shared_bytes, test_stream());
}

// Runs `body` in a child process. Returns what it wrote to stderr if a signal ended it, and "" otherwise.
template <class Body>
std::string last_words(const Body& body) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    const rlimit no_core_file{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_file);
    for (const int number : {SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE}) std::signal(number, SIG_DFL);
    body();
    cudaStreamSynchronize(test_stream());
    _exit(0);
  }
  close(ends[1]);
  std::string words;
  for (char letter = 0; read(ends[0], &letter, 1) == 1;) words += letter;
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? words : "";
}

template <class Body>
void check_dies(const std::string& message, const Body& body) {
  const std::string words = last_words(body);
  CHECK_MESSAGE(words.find(message) != std::string::npos, "expected '", message, "', got '", words, "'");
}

}  // namespace conmatch::emulator
