// Watching what a piece of code queues on a back end.
#pragma once

#include "kernels/backend.h"

namespace conmatch {

struct Seen {
  std::string phase, job, plan, kernel;
  Cost cost;
  double ms = 0;
};

enum class Watching {
  kList,  // nothing runs
  kRun,
  kTime,  // each launch is timed on its own, so the device waits between them
};

std::vector<Seen> launches_of(Backend& backend, Watching how, const std::function<void()>& work);
Cost total_cost(const std::vector<Seen>& launches);

}  // namespace conmatch
