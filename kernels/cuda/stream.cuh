// A GPU and its stream: memory, typed launches and graph capture.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>

#include "kernels/backend.h"
#include "kernels/cuda/ptx.cuh"

namespace conmatch::cuda {

constexpr int kWarp = 32;

void check(cudaError_t status, const char* what);

// A functor of small_ops.cuh, which `kind` names, and the number of elements that it runs over.
struct SmallOp {
  int kind, count;
  uint64_t functor[20];
};

class Stream : public Backend {
 public:
  // Throws, with the cause and the remedy, if that GPU cannot be used.
  explicit Stream(int index);
  // A dry run has the properties of a GPU, and no stream.
  explicit Stream(const cudaDeviceProp& properties) : properties_(properties) {}
  ~Stream() override;

  std::string name() const override { return properties_.name; }
  bool is_cuda() const override { return true; }
  DType fastest_type() const override { return has_bf16_mma() ? DType::kBf16 : DType::kF32; }
  void make_current() override;

  std::shared_ptr<void> allocate(size_t bytes) override;
  void zero(void* to, size_t bytes) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void upload(void* to, const void* host, size_t bytes) override;
  void stage(void* to, size_t bytes, const std::function<void(void*)>& fill) override;
  std::function<void(void*)> download(const void* from, size_t bytes) override;
  void synchronize() override;
  std::function<void()> capture(const std::function<void()>& step) override;
  void run_as_captured(const std::function<void()>& step) override;

  template <class Params>
  void launch(void (*kernel)(Params), dim3 grid, dim3 block, size_t shared_bytes, Params params,
              const Cost& cost) {
    enqueue(typeid(Params), cost, [&] { queue_kernel(kernel, grid, block, shared_bytes, params); });
  }

  // This is Backend::enqueue, after the small ops that are waiting. Whatever a captured step queues goes
  // through it, or calls launch_pending itself.
  void enqueue(const std::type_info& kernel, const Cost& cost, const auto& queue) {
    launch_pending();
    Backend::enqueue(kernel, cost, queue);
  }

  // During a capture, the op waits for others to share its launch (small_ops.cuh).
  void enqueue_small(const SmallOp& op, const std::type_info& name, const Cost& cost);
  void launch_pending();

  // How many blocks of a kernel the GPU holds at once: the grid of a persistent kernel.
  // It also grants the kernel its shared memory, which a launch needs above 48 KB.
  // The environment variable CONMATCH_MAX_BLOCKS caps the result, so that such kernels loop on small shapes.
  template <class Params>
  int resident_blocks(void (*kernel)(Params), int threads, size_t shared_bytes, int per_sm_in_dry_run) {
    const int blocks = is_real() ? resident_blocks_of(entry_point(kernel), threads, shared_bytes)
                                 : per_sm_in_dry_run * sm_count();
    return std::min(blocks, max_blocks_);
  }

  float time(const std::function<void()>& work) override;
  double burn() override;
  size_t bytes_held() const override { return bytes_held_; }
  std::shared_ptr<void> phase(const char* name) override;

  // Says, from any thread, that queued work was cut short. Waiting for results throws from then on.
  void abandon() { abandoned_ = true; }

  bool is_real() const { return stream_ != nullptr; }
  int index() const { return index_; }
  int sm_count() const { return properties_.multiProcessorCount; }
  // Whether the GPU has bf16 tensor cores and cp.async, which came with compute capability 8.0.
  bool has_bf16_mma() const { return !is_real() || properties_.major >= 8; }
  // The most shared memory that a block may opt in to. A dry run has an H100's.
  size_t max_shared_bytes() const {
    return is_real() ? properties_.sharedMemPerBlockOptin : size_t{227} << 10;
  }
  cudaStream_t handle() const { return stream_; }

 private:
  template <class Params>
  void queue_kernel(void (*kernel)(Params), dim3 grid, dim3 block, size_t shared_bytes, Params& params) {
    void* arguments[] = {&params};
    check(cudaLaunchKernel(entry_point(kernel), grid, block, arguments, shared_bytes, stream_), "launch");
  }

  static int max_blocks_from_environment();
  int resident_blocks_of(const void* kernel, int threads, size_t shared_bytes);
  void check_wait(cudaError_t status) const;

  int index_ = 0;
  cudaDeviceProp properties_{};
  cudaStream_t stream_ = nullptr;
  int max_blocks_ = max_blocks_from_environment();
  size_t bytes_held_ = 0;
  std::map<const void*, int> resident_;
  std::vector<std::shared_ptr<void>> pinned_;
  struct Staging {
    std::shared_ptr<void> memory;        // This memory is pinned.
    std::shared_ptr<CUevent_st> copied;  // This event marks its last use.
  };
  std::deque<Staging> staging_;  // The oldest buffer comes first.
  std::atomic<bool> abandoned_ = false;
  bool fuses_launches_ = false;
  struct PendingOps {
    std::vector<SmallOp> ops;
    const std::type_info* name = nullptr;
    std::string phase;
    Cost cost;
  } pending_;
};

// A second stream, whose blocks go ahead of the main one's. Its work overlaps what the main stream is given
// between `fork` and `join`. A capture follows it through their events, and must not end before the join.
class SideStream {
 public:
  explicit SideStream(Stream& main);

  // Returns the side stream, which now waits for all that the main one has been given.
  cudaStream_t fork();
  // The reverse, if there has been a fork since the last join.
  void join();
  cudaStream_t handle() const { return side_.get(); }

 private:
  void order(cudaStream_t first, cudaStream_t second);

  Stream& main_;
  std::shared_ptr<CUstream_st> side_;
  std::shared_ptr<CUevent_st> event_;
  bool forked_ = false;
};

}  // namespace conmatch::cuda
