// model.safetensors: the averaged network in fp32 under PyTorch's names, and what it takes to use it.
#pragma once

#include "ssl/learner.h"

namespace conmatch {

void write_model(const Path& path, const Learner& learner, const Dataset& data);

// Scores a model file on the data's test set.
Evaluation evaluate_model(const Path& path, Device& device, DType precision, const Dataset& data);

}  // namespace conmatch
