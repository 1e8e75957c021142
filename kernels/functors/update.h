// What ends a step: the optimiser with the weight average, and the running totals of the metrics.
#pragma once

#include "kernels/functors/elementwise.h"
#include "kernels/launch.h"
#include "kernels/schedule.h"

namespace conmatch {

// SGD with Nesterov momentum as PyTorch has it, then the exponential moving average of the result.
struct SgdAndAverage {
  float* theta;
  const float* gradient;
  float* velocity;
  float* average;
  int64_t decayed;  // weight decay applies below this index
  float momentum, weight_decay;
  const float* lr;
  const float* average_rate;

  Cost cost() const { return {7 * sizeof(float)}; }
  HOST_DEVICE void operator()(int64_t i) const {
    const float g = gradient[i] + (i < decayed ? weight_decay : 0.0F) * theta[i];
    const float v = momentum * velocity[i] + g;
    const float updated = theta[i] - *lr * (g + momentum * v);
    velocity[i] = v;
    theta[i] = updated;
    average[i] += *average_rate * (updated - average[i]);
  }
};

struct ReadSchedule {
  Schedule schedule;
  const int* step;
  float* value;
  HOST_DEVICE void operator()(int64_t) const { *value = schedule(*step); }
};

struct Increment {
  int* counter;
  HOST_DEVICE void operator()(int64_t) const { ++*counter; }
};

enum class Summary { kMean, kMin, kMax };

// Row k summarises tensor k, and adds that to totals[k]. totals[kMost] counts the calls.
struct AddToTotals {
  static constexpr int kMost = 32;
  struct Entry {
    const float* values;
    int count;
    Summary summary;
  } entries[kMost];
  float* totals;

  HOST_DEVICE void operator()(auto row) const {
    const Entry& entry = entries[row.index];
    row.cols = entry.count;
    const float sign = entry.summary == Summary::kMin ? -1 : 1;
    const auto value = [&](int i) { return sign * entry.values[i]; };
    const float summary = entry.summary == Summary::kMean ? row.sum(value) / static_cast<float>(entry.count)
                                                          : sign * row.best(value).value;
    if (row.leads()) totals[row.index] += summary;
    if (row.leads() && row.index == 0) ++totals[kMost];
  }
};

}  // namespace conmatch
