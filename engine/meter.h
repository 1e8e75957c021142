// Metrics are summed on the device, inside the step, and read now and then without stalling it.
#pragma once

#include "engine/state.h"
#include "kernels/functors/update.h"

namespace conmatch {

struct Metric {
  std::string name;
  Tensor values;
  Summary summary = Summary::kMean;
};

using Readings = std::vector<std::pair<std::string, double>>;

// totals[k] += the summary of metric k
void add_to_totals(const Tensor& totals, const std::vector<Metric>& metrics);

class Meter {
 public:
  explicit Meter(State& state) : totals_(state.declare("meter/totals", {AddToTotals::kMost + 1}, 0.0F)) {}

  // Part of the step. All steps between two readings must log the same metrics in the same order.
  void add(const std::vector<Metric>& metrics) {
    names_.clear();
    for (const Metric& metric : metrics) names_.push_back(metric.name);
    add_to_totals(totals_, metrics);
  }

  // Queues a reading and starts afresh. The function returned waits for it: the means over the steps since
  // the last reading.
  std::function<Readings()> start_reading() const {
    auto finish = totals_.start_read();
    totals_.zero();
    return [finish = std::move(finish), names = names_] {
      std::array<float, AddToTotals::kMost + 1> totals{};
      finish(totals.data());
      Readings means;
      for (size_t k = 0; k < names.size(); ++k) means.emplace_back(names[k], totals[k] / totals.back());
      return means;
    };
  }

 private:
  Tensor totals_;  // the last one counts the steps
  std::vector<std::string> names_;
};

}  // namespace conmatch
