#include "kernels/cuda/stream.cuh"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "kernels/cuda/cudnn.cuh"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/versions.h"

namespace conmatch::cuda {
namespace {

// Destructors cannot throw. A release fails only after an error that the next checked call reports.
template <class T>
std::shared_ptr<T> owned(T* handle, cudaError_t (*release)(T*)) {
  return {handle, release};
}

auto make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return owned(event, cudaEventDestroy);
}

// Small reads are the frequent ones, and must not stall the stream. Large ones may.
constexpr size_t kMaxPinnedBytes = 1 << 16;

// A burn runs independent chains of multiply-adds, on values that are not zero: zeros draw less power.
struct Burn {
  static constexpr int kChains = 8;
  int rounds;
  float* sink;
};

__global__ void burn_kernel(Burn burn) {
  const uint32_t pair = pack_bf16(static_cast<float>(threadIdx.x % 13) - 6.3F, 0.37F);
  float sums[Burn::kChains][4] = {};
  for (int round = 0; round < burn.rounds; ++round) {
#pragma unroll
    for (uint32_t i = 0; i < Burn::kChains; ++i) mma(sums[i], {pair, pair, pair, pair}, pair + i, pair);
  }
  float total = 0;
  for (const auto& chain : sums) total += chain[0];
  if (total == 1) *burn.sink = total;  // This keeps the work from being optimised away.
}

// A GPU without bf16 tensor cores trains in fp32.
__global__ void burn_fp32_kernel(Burn burn) {
  const float term = static_cast<float>(threadIdx.x % 13) - 6.3F;
  float sums[Burn::kChains];
#pragma unroll
  for (int i = 0; i < Burn::kChains; ++i) sums[i] = term + static_cast<float>(i);
#pragma unroll 16
  for (int round = 0; round < burn.rounds; ++round) {
#pragma unroll
    for (float& sum : sums) sum = fmaf(sum, -0.99F, term);
  }
  float total = 0;
  for (const float sum : sums) total += sum;
  if (total == 1) *burn.sink = total;
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) fail("CUDA failed to ", what, ": ", cudaGetErrorString(status));
}

std::string software_versions() { return text(driver_version(), " cuDNN ", cudnn_version()); }

Stream::Stream(int index) : index_(index) {
  properties_ = select_gpu(index, entry_point(burn_fp32_kernel));
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
}

Stream::~Stream() {
  if (!is_real()) return;
  cudaStreamSynchronize(stream_);
  cudaStreamDestroy(stream_);
}

void Stream::make_current() {
  if (is_real()) check(cudaSetDevice(index_), "select the GPU");
}

std::shared_ptr<void> Stream::allocate(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  require(status != cudaErrorMemoryAllocation, name(), " is out of memory, at a request for ", bytes >> 20,
          " MiB: try a smaller batch, or stop other programs that use it, which nvidia-smi lists");
  check(status, "allocate");
  bytes_held_ += bytes;
  return {memory, [this, bytes](void* unused) {
            bytes_held_ -= bytes;
            cudaStreamSynchronize(stream_);  // Queued work may still use the memory.
            cudaFree(unused);
          }};
}

void Stream::zero(void* to, size_t bytes) {
  enqueue(typeid(ClearMemory), {static_cast<double>(bytes)},
          [&] { check(cudaMemsetAsync(to, 0, bytes, stream_), "clear memory"); });
}

void Stream::copy(void* to, const void* from, size_t bytes) {
  enqueue(typeid(CopyMemory), {2.0 * static_cast<double>(bytes)},
          [&] { check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_), "copy"); });
}

void Stream::upload(void* to, const void* host, size_t bytes) {
  check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, stream_), "copy to the GPU");
  synchronize();  // After this the caller may change its buffer.
}

// The buffers go round, so the host gathers a step of up to 128 MiB while the GPU runs the one before.
// The copies are in the step's own stream, which is what keeps them from overwriting a batch in use.
void Stream::stage(void* to, size_t bytes, const std::function<void(void*)>& fill) {
  constexpr size_t kBuffers = 8;
  if (staging_.size() < kBuffers) {
    void* memory = nullptr;
    check(cudaMallocHost(&memory, kMaxStagedBytes), "pin host memory");
    staging_.push_back({owned(memory, cudaFreeHost), make_event(cudaEventDisableTiming)});
  } else {
    staging_.push_back(staging_.front());
    staging_.pop_front();
    check_wait(cudaEventSynchronize(staging_.back().copied.get()));
  }
  const Staging& buffer = staging_.back();
  fill(buffer.memory.get());
  check(cudaMemcpyAsync(to, buffer.memory.get(), bytes, cudaMemcpyHostToDevice, stream_), "copy to the GPU");
  check(cudaEventRecord(buffer.copied.get(), stream_), "record an event");
}

std::function<void(void*)> Stream::download(const void* from, size_t bytes) {
  launch_pending();
  std::shared_ptr<void> staging;
  if (bytes > kMaxPinnedBytes) {
    staging = std::make_shared<std::byte[]>(bytes);
  } else {
    const auto idle = [](const std::shared_ptr<void>& buffer) { return buffer.use_count() == 1; };
    if (std::none_of(pinned_.begin(), pinned_.end(), idle)) {
      void* memory = nullptr;
      check(cudaMallocHost(&memory, kMaxPinnedBytes), "pin host memory");
      pinned_.push_back(owned(memory, cudaFreeHost));
    }
    staging = *std::find_if(pinned_.begin(), pinned_.end(), idle);
  }
  const auto done = make_event(cudaEventDisableTiming);
  check(cudaMemcpyAsync(staging.get(), from, bytes, cudaMemcpyDeviceToHost, stream_), "copy from the GPU");
  check(cudaEventRecord(done.get(), stream_), "record an event");
  return [=, this](void* host) {
    check_wait(cudaEventSynchronize(done.get()));
    memcpy(host, staging.get(), bytes);
  };
}

void Stream::synchronize() { check_wait(cudaStreamSynchronize(stream_)); }

void Stream::check_wait(cudaError_t status) const {
  require(!abandoned_, "the work queued on ", properties_.name, " was aborted");
  check(status, "run the queued work");
}

void Stream::run_as_captured(const std::function<void()>& step) {
  fuses_launches_ = true;
  try {
    step();
    launch_pending();
  } catch (...) {
    fuses_launches_ = false;
    pending_ = {};
    throw;
  }
  fuses_launches_ = false;
}

std::function<void()> Stream::capture(const std::function<void()>& step) {
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "begin a capture");
  std::exception_ptr failure;
  try {
    run_as_captured(step);
  } catch (...) {
    failure = std::current_exception();  // The capture must end even so.
  }
  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream_, &recorded);
  const auto graph = recorded != nullptr ? owned(recorded, cudaGraphDestroy) : nullptr;
  if (failure) std::rethrow_exception(failure);
  check(status, "capture the step");

  cudaGraphExec_t executable = nullptr;
  // Without the flag, a side stream's kernels would lose their priority.
  check(cudaGraphInstantiate(&executable, graph.get(), cudaGraphInstantiateFlagUseNodePriority),
        "build the step's graph");
  return [this, executable = owned(executable, cudaGraphExecDestroy)] {
    check(cudaGraphLaunch(executable.get(), stream_), "replay the step");
  };
}

float Stream::time(const std::function<void()>& work) {
  const auto start = make_event(cudaEventDefault);
  const auto stop = make_event(cudaEventDefault);
  check(cudaEventRecord(start.get(), stream_), "record an event");
  work();
  check(cudaEventRecord(stop.get(), stream_), "record an event");
  check_wait(cudaEventSynchronize(stop.get()));
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "read a timer");
  return milliseconds;
}

double Stream::burn() {
  constexpr int kThreads = 16 * kWarp;
  constexpr int kRounds = 2048;
  const auto sink = scratch<float>(1);
  const int fmas_per_thread = has_bf16_mma() ? 16 * 8 * 16 / kWarp : 1;
  const double flops = 2.0 * fmas_per_thread * Burn::kChains * kRounds * kThreads * sm_count();
  const auto kernel = has_bf16_mma() ? burn_kernel : burn_fp32_kernel;
  launch(kernel, sm_count(), kThreads, 0, {kRounds, sink.get()}, {0, flops});
  return flops;
}

std::shared_ptr<void> Stream::phase(const char* name) {
  nvtxRangePushA(name);
  return {nullptr, [named = Backend::phase(name)](void*) { nvtxRangePop(); }};
}

int Stream::max_blocks_from_environment() {
  const char* value = std::getenv("CONMATCH_MAX_BLOCKS");
  if (value == nullptr || *value == '\0') return INT_MAX;
  const char* end = value + std::strlen(value);
  int blocks = 0;
  const bool parsed = std::from_chars(value, end, blocks).ptr == end;
  require<UsageError>(parsed && blocks > 0, "CONMATCH_MAX_BLOCKS must be a positive integer, not '", value,
                      "'");
  return blocks;
}

int Stream::resident_blocks_of(const void* kernel, int threads, size_t shared_bytes) {
  if (const auto known = resident_.find(kernel); known != resident_.end()) return known->second;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(shared_bytes)),
        "reserve shared memory");
  int each = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, shared_bytes), "size a grid");
  const int blocks = std::max(each, 1) * sm_count();
  resident_[kernel] = blocks;
  return blocks;
}

SideStream::SideStream(Stream& main) : main_(main), event_(make_event(cudaEventDisableTiming)) {
  int lowest = 0, highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "ask for stream priorities");
  cudaStream_t side = nullptr;
  check(cudaStreamCreateWithPriority(&side, cudaStreamNonBlocking, highest), "create a stream");
  side_ = owned(side, cudaStreamDestroy);
}

cudaStream_t SideStream::fork() {
  main_.launch_pending();
  order(main_.handle(), handle());
  forked_ = true;
  return handle();
}

void SideStream::join() {
  if (std::exchange(forked_, false)) order(handle(), main_.handle());
}

// A wait is for the event as it was last recorded, so one event serves them all.
void SideStream::order(cudaStream_t first, cudaStream_t second) {
  check(cudaEventRecord(event_.get(), first), "record an event");
  check(cudaStreamWaitEvent(second, event_.get(), cudaEventWaitDefault), "make one stream wait for another");
}

}  // namespace conmatch::cuda
