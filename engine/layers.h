// Layers: an op with its parameters. They hold no mode; each pass says how it is to run.
#pragma once

#include <optional>

#include "engine/parameters.h"

namespace conmatch {

struct Pass {
  enum Statistics {
    kUpdate,   // batch norm uses the batch's statistics, and moves the running ones towards them
    kBatch,    // the batch's, and leaves the running ones alone
    kRunning,  // the running ones
  };

  Weights weights = Weights::kLive;
  Statistics statistics = kUpdate;
  bool learns = true;  // false makes the parameters constants, so that nothing is kept for a backward pass
  Tensor step{};       // kUpdate: the counter that `momentum` reads
  Schedule momentum{};

  Tensor operator[](const Parameter& parameter) const {
    return learns ? parameter[weights] : detach(parameter[weights]);
  }
};

// A place in a group's tree of names, such as "block1.layer.0".
struct Scope {
  ParameterGroup& group;
  std::string path{};

  Scope operator/(const std::string& name) const { return {group, path.empty() ? name : path + "." + name}; }
  const Parameter& add(const std::string& name, Shape shape, Initializer initializer) const {
    return group.add((*this / name).path, std::move(shape), std::move(initializer));
  }
};

Initializer constant(float value);
Initializer normal(double variance);
Initializer uniform_by_fan_in(int fan_in);  // within 1 / sqrt(fan_in) of 0, as PyTorch starts a layer

class Conv {
 public:
  Conv(const Scope& scope, int in, int out, int kernel, int stride = 1);
  Features operator()(const Pass& pass, const Features& x, ConvOptions options = {}) const;

 private:
  const Parameter &weight_, &bias_;
  int stride_;
};

class Linear {
 public:
  Linear(const Scope& scope, int in, int out);
  Linear(const Scope& scope, int in, int out, Initializer weight, Initializer bias);
  Tensor operator()(const Pass& pass, const Tensor& x) const;

 private:
  const Parameter &weight_, &bias_;
};

// Batch norm and the leaky ReLU after it. It touches no activation: it returns a prologue for the next op.
class NormAct {
 public:
  struct Options {
    float epsilon, slope;
    std::optional<float> momentum{};  // the pass's, unless given
  };

  NormAct(const Scope& scope, int channels, const Options& options);
  Prologue operator()(const Pass& pass, const Features& x) const;

 private:
  const Parameter &gamma_, &beta_;
  const PerWeights<RunningStatistics>& running_;
  Options options_;
};

}  // namespace conmatch
