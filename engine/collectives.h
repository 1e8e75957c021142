// Where ranks meet. Every sum over the batch and every write to shared state passes through here, so models
// and methods are already written for data parallelism. A process is the only rank, so these are identities.
#pragma once

#include "engine/tensor.h"
#include "kernels/philox.h"

namespace conmatch {

inline Ranks ranks_of(const Device&) { return {}; }
// Random numbers for this rank's rows.
inline RowRandomness randomness(RandomKey key, const Tensor& step) {
  return {key, step.data<int>(), ranks_of(step.device())};
}
// The sum over all ranks. Its gradient is the sum of the ranks' gradients.
inline Tensor all_reduce(const Tensor& x) { return x; }
// The rows of all ranks, in the order of the global batch.
inline Tensor all_gather(const Tensor& x) { return x; }

}  // namespace conmatch
