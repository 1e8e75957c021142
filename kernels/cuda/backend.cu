// The CUDA back end: for each convolution and matrix product, the kernels that could do it and the choice
// among them. On first use a kernel is checked against the plain one, and then timed.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "kernels/cuda/cublas.cuh"
#include "kernels/cuda/cudnn.cuh"
#include "kernels/cuda/general/conv.cuh"
#include "kernels/cuda/mma/conv.cuh"
#include "kernels/cuda/verifier.cuh"
#include "kernels/plain.h"

namespace conmatch {
namespace cuda {
namespace {

// Our kernels differ from the plain one only in the order of their sums. cuDNN rounds to bf16 before our
// epilogue as well as after it, and may take a detour through Winograd or Fourier space.
constexpr float kFp32Tolerance = 1e-4F, kBf16Tolerance = 0x1p-5F;
// A kernel is timed so many times, or for so long.
constexpr int kMostTimings = 20;
constexpr float kEnoughMilliseconds = 2;

template <class Job>
struct Kernel {
  std::string name;
  float tolerance;
  std::function<bool(const Job&)> supports;
  std::function<void(const Job&)> run;
};

class CudaBackend : public Stream {
 public:
  using Stream::Stream;
  ~CudaBackend() override {
    if (is_real()) cudaStreamSynchronize(handle());  // before the libraries go
  }

  std::vector<std::string> kernels() const override {
    std::vector<std::string> names;
    names.reserve(forward_.size() + products_.size() + 1);
    for (const auto& kernel : forward_) names.push_back(kernel.name);
    for (const auto& kernel : products_) names.push_back(kernel.name);
    names.emplace_back("plain");
    return names;
  }
  size_t bytes_free() const override {
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "measure the free memory");
    return free - std::min(free, size_t{1} << 30);  // libraries and workspaces, which no rehearsal sees
  }
  void conv_forward(const ConvForward& conv) override { run(conv, forward_); }
  void conv_backward(const ConvBackward& conv) override { run(conv, backward_); }
  void matmul(const Matmul& product) override { run(product, products_); }
  std::shared_ptr<void> hold_weights(std::span<const float> weights) override {
    return mma_.weights().hold(weights);
  }

 private:
  // The candidates. The earlier one wins a tie, and the plain kernel runs when no other can.
  template <class Conv>
  std::vector<Kernel<Conv>> convolutions() {
    return {
        tiled<Conv>("mma-fused", MmaTile::kFused),
        tiled<Conv>("mma-64", MmaTile::kWide),
        tiled<Conv>("mma-32", MmaTile::kNarrow),
        {"mma-general", kFp32Tolerance, [](const Conv& c) { return general::supports(c.shape); },
         [this](const Conv& c) { general::run(*this, c); }},
        {"cudnn", kBf16Tolerance, [this](const Conv& c) { return cudnn() && cudnn()->supports(c); },
         [this](const Conv& c) { cudnn()->run(c); }},
    };
  }

  std::vector<Kernel<Matmul>> products() {
    const auto is_large = [](const Matmul& p) { return int64_t{p.m} * p.n * p.k >= 1 << 22; };
    return {
        {"cublas", kFp32Tolerance, [=, this](const Matmul& p) { return is_large(p) && cublas(); },
         [this](const Matmul& p) { cublas()->run(p); }},
    };
  }

  template <class Conv>
  Kernel<Conv> tiled(const char* name, MmaTile tile) {
    return {name, kFp32Tolerance, [=](const Conv& c) { return MmaConv::supports(c, tile); },
            [=, this](const Conv& c) { mma_.run(c, tile); }};
  }

  template <class Job>
  void run(const Job& job, const std::vector<Kernel<Job>>& kernels) {
    if (rehearsing) return;
    const std::string name = job.name();
    if (!plans.chosen.contains(name) || !checked_.contains({name, plans.chosen[name]})) {
      if (plans.share) plans.settle(), synchronize();  // all is quiet while a rank waits or times a kernel
      if (plans.share && plans.follows) plans.chosen[name] = plans.share("");
      checked_.emplace(name, plans.chosen[name] = choose(job, name, kernels));
      if (plans.share && !plans.follows) plans.share(plans.chosen[name]);
    }
    job_ = name, plan_ = plans.chosen[name];
    const auto kernel = std::ranges::find(kernels, plan_, &Kernel<Job>::name);
    kernel != kernels.end() ? kernel->run(job) : run_plain(*this, job);
    job_.clear(), plan_.clear();
  }

  template <class Job>
  std::string choose(const Job& job, const std::string& name, const std::vector<Kernel<Job>>& kernels) {
    const bool pinned = plans.chosen.contains(name), races = !pinned && plans.preferred.empty();
    const std::string wanted = pinned                                  ? plans.chosen[name]
                               : races && plans.fastest.contains(name) ? plans.fastest[name]
                                                                       : plans.preferred;
    if (wanted == "plain") return "plain";

    // The wanted kernel goes first, and needs no race if it passes.
    std::vector<const Kernel<Job>*> order;
    const auto is_wanted = [&](const Kernel<Job>* kernel) { return kernel->name == wanted; };
    for (const Kernel<Job>& kernel : kernels)
      order.insert(is_wanted(&kernel) ? order.begin() : order.end(), &kernel);

    KernelVerifier trial(*this);
    std::optional<Job> staged;
    std::string winner = "plain";
    float best = INFINITY;
    const size_t dropped = plans.dropped.size();
    for (const Kernel<Job>* kernel : order) {
      if (!kernel->supports(job)) continue;
      if (!is_real()) return kernel->name;
      if (!staged) run_plain(*this, *(staged = trial.with_test_inputs(job))), trial.keep_outputs();
      const auto replay = checked(*kernel, *staged, trial);
      if (!replay) continue;
      if (is_wanted(kernel)) return kernel->name;
      if (const float taken = least_time(replay); taken < best) best = taken, winner = kernel->name;
    }
    if (pinned) warn(wanted, " cannot do '", name, "' here; with ", winner, ", results may differ");
    // A rival may have dropped out for want of memory, so such a race is not remembered.
    if (races && winner != "plain" && plans.dropped.size() == dropped) plans.fastest[name] = winner;
    return winner;
  }

  // The kernel as a graph, which is how training will run it; or null if it is dropped.
  template <class Job>
  std::function<void()> checked(const Kernel<Job>& kernel, const Job& job, KernelVerifier& trial) {
    try {
      trial.poison_outputs();
      kernel.run(job);
      const int64_t wrong = trial.count_wrong(kernel.tolerance);
      require(wrong == 0, wrong, " values are wrong");
      return capture([&] { kernel.run(job); });
    } catch (const Error& error) {
      synchronize();  // throws again if the card itself is lost
      warn("DROPPED the plan ",
           plans.dropped.emplace_back(text(kernel.name, " for '", job.name(), "': ", error.what())));
      return nullptr;
    }
  }

  float least_time(const std::function<void()>& work) {
    float least = INFINITY, spent = 0;
    for (int i = 0; i < kMostTimings && spent < kEnoughMilliseconds; ++i) {
      const float taken = time(work);
      least = std::min(least, taken), spent += taken;
    }
    return least;
  }

  // A library takes seconds to load, so that waits until it is needed. We can do without it.
  template <class Library>
  Library* opened(std::optional<std::unique_ptr<Library>>& library,
                  std::unique_ptr<Library> (*open)(Stream&)) {
    try {
      if (!library) library = is_real() ? open(*this) : nullptr;
    } catch (const Error& error) {
      warn("going on without a library, which may be slower: ", error.what());
      library = nullptr;
    }
    return library->get();
  }
  Cudnn* cudnn() { return opened(cudnn_, open_cudnn); }
  Cublas* cublas() { return opened(cublas_, open_cublas); }

  MmaConv mma_{*this};
  std::optional<std::unique_ptr<Cudnn>> cudnn_;
  std::optional<std::unique_ptr<Cublas>> cublas_;
  std::vector<Kernel<ConvForward>> forward_ = convolutions<ConvForward>();
  std::vector<Kernel<ConvBackward>> backward_ = convolutions<ConvBackward>();
  std::vector<Kernel<Matmul>> products_ = products();
  std::set<std::pair<std::string, std::string>> checked_;  // (job, kernel), in this process
};

// Addresses without memory behind them, and launches that only a watcher sees.
class DryRunBackend final : public CudaBackend {
 public:
  explicit DryRunBackend(const cudaDeviceProp& card) : CudaBackend(card) {
    watch = [](const Launch&, const std::function<void()>&) {};
  }

  std::shared_ptr<void> allocate(size_t bytes) override {
    void* addresses = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(addresses != MAP_FAILED, "a tensor of ", bytes >> 20, " MiB is too large even to plan");
    return {addresses, [bytes](void* unused) { munmap(unused, bytes); }};
  }
  void upload(void*, const void*, size_t) override {}
  size_t bytes_free() const override { return SIZE_MAX; }
  void stage(void*, size_t, const std::function<void(void*)>&) override {}
  std::function<void(void*)> download(const void*, size_t) override {
    fail("a card on paper has no results");
  }
  void synchronize() override { fail("a card on paper cannot be waited for"); }
  std::function<void()> capture(const std::function<void()>& step) override { return step; }
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> open_paper_card(int processors) {
  cudaDeviceProp card{};
  text("a card of ", processors, " multiprocessors").copy(card.name, sizeof card.name - 1);
  card.multiProcessorCount = processors;
  return std::make_unique<cuda::DryRunBackend>(card);
}

std::unique_ptr<Backend> open_cuda(int index) { return std::make_unique<cuda::CudaBackend>(index); }

int count_cuda_devices() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

}  // namespace conmatch
