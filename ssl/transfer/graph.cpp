#include "ssl/transfer/graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/ops/neighbors.h"

namespace conmatch {

HostMatrix centred_unit_rows(HostMatrix features, const std::vector<float>& mean) {
  for (int row = 0; row < features.rows; ++row) {
    double squares = 0;
    for (int c = 0; c < features.cols; ++c) {
      features[row][c] -= mean[c];
      squares += features[row][c] * features[row][c];
    }
    const auto scale = static_cast<float>(1 / std::sqrt(squares + 1e-20));
    for (float& value : features[row]) value *= scale;
  }
  return features;
}

HostMatrix normalized_rows(HostMatrix rows) {
  const std::vector<float> origin(rows.cols);
  return centred_unit_rows(std::move(rows), origin);
}

std::vector<float> mean_similarity(const Tensor& queries, const Tensor& keys, int neighbors, int skipped) {
  const int k = std::min(neighbors + skipped, keys.rows());
  const HostMatrix similarity = HostMatrix::of(nearest_neighbors(queries, keys, k).similarity);
  std::vector<float> means(similarity.rows);
  for (int row = 0; row < similarity.rows; ++row) {
    const auto kept = similarity[row].subspan(skipped);
    means[row] = std::reduce(kept.begin(), kept.end()) / static_cast<float>(kept.size());
  }
  return means;
}

NeighborGraph::NeighborGraph(Device& device, const HostMatrix& features, int neighbors)
    : edges_(features.rows) {
  const int k = std::min(neighbors + 1, features.rows);  // Each row finds itself too.
  const Tensor unit = centred_unit_rows(features, features.mean()).upload(device);
  const Neighbors found = nearest_neighbors(unit, unit, k);
  const std::vector<float> similarity = found.similarity.read();
  const std::vector<int> index = found.index.read<int>();

  std::vector<double> degree(features.rows);
  for (size_t at = 0; at < index.size(); ++at) {
    const auto from = static_cast<int>(at / k);
    const int to = index[at];
    const float weight = similarity[at] * similarity[at] * similarity[at];
    if (to == from || !(weight > 0)) continue;
    edges_[from].push_back({to, weight});
    edges_[to].push_back({from, weight});
    degree[from] += weight;
    degree[to] += weight;
  }
  for (int from = 0; from < features.rows; ++from) {
    for (Edge& edge : edges_[from])
      edge.weight = static_cast<float>(edge.weight / std::sqrt(degree[from] * degree[edge.to]));
  }
}

HostMatrix NeighborGraph::diffuse(HostMatrix seeds, double alpha) const {
  constexpr int kRowsInTask = 2048;
  const auto apply = [&](const HostMatrix& z) {
    HostMatrix result = z;
    cpu::parallel(ceil_div(z.rows, kRowsInTask), [&](int task) {
      for (int from = task * kRowsInTask; from < std::min(z.rows, (task + 1) * kRowsInTask); ++from) {
        for (const Edge& edge : edges_[from]) {
          const auto share = static_cast<float>(alpha * edge.weight);
          for (int c = 0; c < z.cols; ++c) result[from][c] -= share * z[edge.to][c];
        }
      }
    });
    return result;
  };
  return conjugate_gradients(apply, std::move(seeds));
}

}  // namespace conmatch
