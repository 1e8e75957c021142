// Where ranks meet. Every sum over the batch and every write to shared state passes through here, so models
// and methods are already written for data parallelism. A process is the only rank, so these are identities.
#pragma once

#include "engine/tensor.h"

namespace conmatch {

struct Ranks {
  int rank = 0, count = 1;
};

inline Ranks ranks_of(const Device&) { return {}; }
// The sum over all ranks. Its gradient is the sum of the ranks' gradients.
inline Tensor all_reduce(const Tensor& x) { return x; }
// The rows of all ranks, in the order of the global batch.
inline Tensor all_gather(const Tensor& x) { return x; }

}  // namespace conmatch
