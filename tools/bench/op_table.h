// Every op, once. The tests check this table at small sizes, and the benchmark times it at training's.
#pragma once

#include "engine/ops.h"

namespace conmatch {

// The dimensions of a training step, from which the table's shapes follow.
struct OpSizes {
  int batch, unlabeled;  // a joint pass has batch + 3 * unlabeled rows
  int side, k;           // of the images; of the Wide ResNet
  int classes, images;   // in the data set
  DType type;            // of activations

  int rows() const { return batch + 3 * unlabeled; }
};

struct OpInput {
  Shape shape;
  DType type = DType::kF32;
  float low = -2, high = 2;  // values are uniform between these
  bool differentiable = true;
  int bits = 16;  // values lie on a grid of so many
};

using Tensors = std::vector<Tensor>;

struct OpCase {
  std::string name;
  std::vector<OpInput> inputs;
  std::function<Tensors(const Tensors&)> run;
};

std::vector<OpCase> op_table(const OpSizes& sizes);

// The same values on every device.
std::vector<float> random_values(const OpInput& input, uint32_t seed);
// Differentiable inputs become variables.
Tensor make_input(Device& device, const OpInput& input, const std::vector<float>& values);
Tensors make_inputs(Device& device, const OpCase& op);
// Random gradients for the outputs.
Tensors make_seeds(const Tensors& outputs);
Tensors variables_among(const Tensors& tensors);

// How far, by `relative_error`, two right kernels may be apart.
double tolerance_of(const OpCase& op);
// Of any type.
std::vector<float> read_as_floats(const Tensor& tensor);
// The largest difference, over the largest value wanted. NaN if either has one.
double relative_error(const std::vector<float>& got, const std::vector<float>& want);

}  // namespace conmatch
