// Images on the device: drawing a batch, and making augmented views of it. All of it is part of the step.
#pragma once

#include "data/dataset.h"
#include "engine/ops.h"
#include "engine/state.h"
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
  // `pairs` is int32 [members, 2]: each one's place in `images`, and its label. With `in_epochs` a member
  // comes up once in each shuffled pass; otherwise draws are uniform, with replacement.
  Pool(Tensor images, Tensor pairs, bool in_epochs = false)
      : images_(std::move(images)), pairs_(std::move(pairs)), in_epochs_(in_epochs) {}

  // This rank's rows: a function of the key, the step counter and the row's place in the global batch.
  Batch draw(int rows, RandomKey key, const Tensor& step) const;
  int size() const { return pairs_.rows(); }

 private:
  Tensor images_, pairs_;
  bool in_epochs_;
};

// A way to scale images other than by channel (whitening.cpp).
class Whitening {
 public:
  virtual ~Whitening() = default;
  // Learns what it needs from the uint8 training images.
  virtual void fit(const Tensor& images) const = 0;
  virtual void register_in(State& state) const = 0;
  // In place of Augmenter::apply.
  virtual void apply(const Tensor& images, const Tensor& edits, const Tensor& out) const = 0;
};

// `kind` is "zca", "image", or "channels", for which there is none.
std::shared_ptr<Whitening> make_whitening(const std::string& kind, Device& device, const ImageSet& like);

// Turns uint8 images into a network's input.
struct Augmenter {
  Normalization normalization;
  DType type;
  bool flip;
  int shift = kWeakPad;
  std::shared_ptr<Whitening> whitening{};

  // Each image's edits -> uint8 [rows, sizeof(EditList)]
  Tensor draw_edits(const Tensor& images, Strength strength, RandomKey key, const Tensor& step) const;
  // Edits and normalises the images into `out`, which has their shape.
  void apply(const Tensor& images, const Tensor& edits, const Tensor& out) const;
  // Both, into a new tensor.
  Tensor view(const Tensor& images, Strength strength, RandomKey key, const Tensor& step) const;
};

}  // namespace conmatch
