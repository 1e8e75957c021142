// A group of parameters that train together: their values, gradients, momentum and moving average.
#pragma once

#include <deque>

#include "engine/ops.h"
#include "engine/state.h"
#include "kernels/philox.h"

namespace conmatch {

enum class Weights { kLive, kAverage };

// One thing for each set of weights.
template <class T>
struct PerWeights {
  T live, average;
  const T& operator[](Weights which) const { return which == Weights::kLive ? live : average; }
};

using Parameter = PerWeights<Tensor>;  // the live one is a variable of the tape
using Initializer = std::function<float(Random&)>;

// All parameters of a group are slices of these, so that one launch updates them all.
struct FlatParameters {
  Tensor values, gradients, velocity, average;
  int64_t decayed = 0;  // those with weight decay come first
};

struct Sgd {
  Tensor lr, average_rate;  // one element each, on the device
  float momentum, weight_decay;
};

// One step of SGD with Nesterov momentum, then of the moving average.
void sgd_and_average(const FlatParameters& flat, const Sgd& sgd);

class ParameterGroup {
 public:
  ParameterGroup(Device& device, RandomKey key) : device_(device), key_(key) {}

  // Layers declare what they need. The references stay valid, and are filled in by `allocate`.
  const Parameter& add(const std::string& name, Shape shape, Initializer initializer);
  const PerWeights<RunningStatistics>& add_statistics(const std::string& name, int channels);
  void allocate();

  // Registers what training changes. The average's running statistics are derived, so they are left out.
  void register_in(State& state, const std::string& prefix) const;
  // The averaged parameters and their running statistics, under PyTorch's names.
  State averaged() const;
  // Gives the average the running statistics of the live weights.
  void share_statistics() const;

  const FlatParameters& flat() const { return flat_; }
  int64_t count() const;

 private:
  struct Entry {
    std::string name;
    Shape shape;
    Initializer initializer;
    Parameter parameter;
    int64_t offset;
  };

  Device& device_;
  RandomKey key_;
  std::deque<Entry> entries_;
  std::map<std::string, PerWeights<RunningStatistics>> statistics_;
  FlatParameters flat_;
};

}  // namespace conmatch
