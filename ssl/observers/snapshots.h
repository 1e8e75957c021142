// The network's features at a few moments of a run, for t-SNE: features/STEP.safetensors.
#pragma once

#include "ssl/observers/sample.h"
#include "ssl/trainer.h"

namespace conmatch {

class Snapshots {
 public:
  // Removes those after the learner's present step. On all ranks but the first, `run` is empty.
  Snapshots(const Learner& learner, int eval_every, const Path& run, Sample labeled, Sample unlabeled);

  // Takes one if it is due. Every rank must call it.
  void after_evaluation(int step) const;

 private:
  // There is one snapshot for each of these: 0 in the run's first fifth, and 5 at its end.
  int64_t part_of(int64_t step) const { return 5 * step / learner_.steps(); }
  void remove_where(const std::function<bool(int64_t step)>& unwanted) const;

  const Learner& learner_;
  int eval_every_;
  Path folder_;
  Sample labeled_, unlabeled_;
};

}  // namespace conmatch
