// A classifier, and the registry of classifiers by name.
#pragma once

#include "engine/layers.h"

namespace conmatch {

struct Output {
  Tensor features;  // fp32 [N, D], pooled
  Tensor logits;    // fp32 [N, C]
};

class Network {
 public:
  virtual ~Network() = default;
  // Images are NHWC and normalised. Their type, fp32 or bf16, is the precision of the pass.
  virtual Output operator()(const Pass& pass, const Tensor& images) const = 0;
  virtual int feature_width() const = 0;
};

struct NetworkFamily {
  const char* pattern;
  const char* description;
  // Returns null if the name belongs to another family.
  std::unique_ptr<Network> (*make)(const std::string& name, const Scope& scope, int channels, int classes);
};

std::span<const NetworkFamily> network_families();
std::unique_ptr<Network> make_network(const std::string& name, const Scope& scope, int channels, int classes);

}  // namespace conmatch
