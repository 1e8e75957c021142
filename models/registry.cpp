#include "models/network.h"

namespace conmatch {

using Factory = std::remove_pointer_t<decltype(NetworkFamily::make)>;
Factory make_wide_resnet;

std::span<const NetworkFamily> network_families() {
  static constexpr NetworkFamily kFamilies[] = {
      {"wrn-D-K", "Wide ResNet of depth D (10, 16, 22, 28, ...) and width K, such as wrn-28-2",
       make_wide_resnet},
  };
  return kFamilies;
}

std::unique_ptr<Network> make_network(const std::string& name, const Scope& scope, int channels,
                                      int classes) {
  std::string known;
  for (const NetworkFamily& family : network_families()) {
    if (auto network = family.make(name, scope, channels, classes)) return network;
    known += text(known.empty() ? "" : ", ", family.pattern);
  }
  fail<UsageError>("unknown model '", name, "'; the models are ", known);
}

}  // namespace conmatch
