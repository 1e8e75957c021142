// What a method sees of one training step.
//
// A step's code runs once and is then replayed, so whatever changes between steps must be a tensor: select
// rows with masks, and let a C++ `if` test only the configuration.
#pragma once

#include <set>

#include "data/views.h"
#include "engine/meter.h"
#include "models/network.h"

namespace conmatch {

// An augmented view of the labeled or the unlabeled batch. Views that differ in `copy` are drawn
// independently.
struct View {
  bool labeled;
  Strength strength;
  int copy = 0;

  bool operator==(const View&) const = default;
};

constexpr View kLabeled{true, Strength::kWeak}, kWeak{false, Strength::kWeak};
constexpr View kStrong{false, Strength::kStrong}, kSecondStrong{false, Strength::kStrong, 1};

// One pass of the network over several views, which share its batch statistics.
struct Joint {
  std::vector<View> views;
  std::vector<int> sizes;
  Output all;
  std::vector<Output> parts;

  size_t place_of(View view) const;
  const Output& operator[](View view) const { return parts[place_of(view)]; }
};

// The classifier's parameter group. A method may add others.
constexpr const char* kNetwork = "network";

struct Step {
  const Network& network;
  const Augmenter& augmenter;
  RandomKey key;
  Tensor counter;
  Batch labeled, unlabeled;
  std::set<std::string> trained;  // the parameter groups that this stage trains
  Schedule bn_momentum;

  std::vector<Metric> metrics{};
  std::map<std::string, Tensor> shown{};
  int images_seen = 0;

  // How a group runs in this stage. One that is not trained uses batch statistics, and nothing of it changes.
  Pass pass(const std::string& group = kNetwork) const;
  // The views one after another, as the network's input.
  Tensor images(const std::vector<View>& views) const;
  Joint forward(const std::vector<View>& views);

  // The value of a schedule at this step.
  Tensor operator[](const Schedule& schedule) const { return scheduled(schedule, counter); }

  // Adds a summary of `values` to the metrics, and returns them.
  Tensor log(const std::string& name, const Tensor& values, Summary summary = Summary::kMean);
  // Names a tensor for whoever inspects the step, at no cost, and returns it.
  Tensor show(const std::string& name, const Tensor& values) { return shown[name] = values; }

 private:
  const Tensor& source_of(View view) const;
};

}  // namespace conmatch
