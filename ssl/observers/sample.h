// What the diagnostics' two kinds of safetensors file share.
#pragma once

#include <algorithm>
#include <random>

#include "data/dataset.h"
#include "engine/safetensors.h"

namespace conmatch {

// Training images: the same ones at every evaluation, and on every rank.
struct Sample {
  std::vector<int> index;  // in the training set
  ImageSet images;

  // At most so many of the candidates. Those with a true label come first, since they tell more.
  static Sample of(const ImageSet& train, std::vector<int> candidates, size_t most) {
    std::ranges::shuffle(candidates, std::mt19937(candidates.size()));
    std::ranges::stable_partition(candidates, [&](int i) { return train.labels[i] >= 0; });
    candidates.resize(std::min(candidates.size(), most));
    return {candidates, train.subset(candidates)};
  }
};

// Without a shape, a vector.
template <class T>
Array array_of(const std::vector<T>& values, const Shape& shape = {}) {
  const auto bytes = std::as_bytes(std::span(values));
  return {kTypeOf<T>,
          shape.empty() ? Shape{static_cast<int>(values.size())} : shape,
          {bytes.begin(), bytes.end()}};
}

}  // namespace conmatch
