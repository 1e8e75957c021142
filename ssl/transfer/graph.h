// The graph of nearest neighbours over which labels spread, as in Iscen et al. 2019 (arXiv 1904.04717).
#pragma once

#include "ssl/transfer/matrix.h"

namespace conmatch {

// Returns the rows less `mean`, each scaled to unit length.
HostMatrix centred_unit_rows(HostMatrix features, const std::vector<float>& mean);
HostMatrix normalized_rows(HostMatrix rows);
// Returns each query's mean similarity to so many of its nearest keys, after the `skipped` nearest.
std::vector<float> mean_similarity(const Tensor& queries, const Tensor& keys, int neighbors, int skipped = 0);

class NeighborGraph {
 public:
  // Joins each row to the so many others with the greatest cosine, once the rows are centred.
  NeighborGraph(Device& device, const HostMatrix& features, int neighbors);

  // Returns Z with (I - alpha S) Z = seeds, where S is the normalised adjacency (Zhou et al. 2004).
  HostMatrix diffuse(HostMatrix seeds, double alpha) const;

 private:
  struct Edge {
    int to;
    float weight;
  };
  std::vector<std::vector<Edge>> edges_;
};

}  // namespace conmatch
