// A card and its one stream: memory, typed launches and graph capture.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/ptx.cuh"

namespace conmatch::cuda {

constexpr int kWarp = 32;

void check(cudaError_t status, const char* what);

class Stream : public Backend {
 public:
  explicit Stream(int index);
  ~Stream() override;

  std::string name() const override { return card_.name; }
  bool is_cuda() const override { return true; }
  DType fastest_type() const override { return DType::kBf16; }

  std::shared_ptr<void> allocate(size_t bytes) override;
  void zero(void* to, size_t bytes) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void upload(void* to, const void* host, size_t bytes) override;
  std::function<void(void*)> download(const void* from, size_t bytes) override;
  void synchronize() override;
  std::function<void()> capture(const std::function<void()>& step) override;

  template <class Params>
  void launch(void (*kernel)(Params), dim3 grid, dim3 block, size_t shared_bytes, Params params) {
    void* arguments[] = {&params};
    check(cudaLaunchKernel(entry_point(kernel), grid, block, arguments, shared_bytes, stream_), "launch");
  }

  // How many blocks of a kernel the card holds at once: the grid of a persistent kernel.
  // It also grants the kernel its shared memory, which a launch needs above 48 KB.
  template <class Params>
  int resident_blocks(void (*kernel)(Params), int threads, size_t shared_bytes) {
    return resident_blocks_of(entry_point(kernel), threads, shared_bytes);
  }

  // Milliseconds that the card spends on what `work` queues.
  float time(const std::function<void()>& work);

  int processors() const { return card_.multiProcessorCount; }
  cudaStream_t handle() const { return stream_; }

 private:
  int resident_blocks_of(const void* kernel, int threads, size_t shared_bytes);

  cudaDeviceProp card_{};
  cudaStream_t stream_ = nullptr;
  std::map<const void*, int> resident_;
  std::vector<std::shared_ptr<void>> pinned_;
};

}  // namespace conmatch::cuda
