// Images on the device: drawing a batch, and making augmented views of it. All of it is part of the step.
#pragma once

#include "data/dataset.h"
#include "engine/ops.h"
#include "kernels/functors/augment.h"

namespace conmatch {

// uint8 [N, H, W, C]
Tensor upload_images(Device& device, const ImageSet& set);

struct Batch {
  Tensor index, labels;  // int32 [rows]: places in the data set, and labels (-1 where unlabeled)
  Tensor images;         // uint8 [rows, H, W, C]
};

// Images to draw from.
class Pool {
 public:
  // All the images, without labels: theirs never reach the device.
  explicit Pool(const Tensor& images);
  Pool(const Tensor& images, const std::vector<int>& members, const std::vector<int>& labels_of_all);

  // `pairs` is int32 [members, 2]: each one's place in `images`, and its label.
  Pool(Tensor images, Tensor pairs) : images_(std::move(images)), pairs_(std::move(pairs)) {}

  // Uniformly, with replacement: a function of the key, the step counter and the row.
  Batch draw(int rows, RandomKey key, const Tensor& step) const;

 private:
  Tensor images_, pairs_;
};

// Turns uint8 images into a network's input.
struct Augmenter {
  Normalization normalization;
  DType type;
  bool flip;

  // Each image's edits -> uint8 [rows, sizeof(EditList)]
  Tensor draw_edits(const Tensor& images, Strength strength, RandomKey key, const Tensor& step) const;
  // Edits and normalises the images into `out`, which has their shape.
  void apply(const Tensor& images, const Tensor& edits, const Tensor& out) const;
  // Both, into a new tensor.
  Tensor view(const Tensor& images, Strength strength, RandomKey key, const Tensor& step) const;
};

}  // namespace conmatch
