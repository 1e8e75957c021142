#include "ssl/transfer/clusters.h"

#include <algorithm>
#include <numeric>

#include "engine/ops/neighbors.h"
#include "kernels/philox.h"
#include "ssl/transfer/graph.h"

namespace conmatch {
namespace {

constexpr int kMaxClustered = 20'000, kMaxFixedCentres = 2000;

std::vector<int> sample_of(const std::vector<int>& rows, int most, RandomKey key) {
  const auto count = static_cast<int>(rows.size());
  std::vector<int> sample(std::min(count, most));
  for (int i = 0; i < std::ssize(sample); ++i) sample[i] = rows[shuffled(key, 0, i, count)];
  return sample;
}

// Returns each row's mean similarity to its nearest rows, which is high where the data is dense.
std::vector<float> typicality(Device& device, const HostMatrix& rows) {
  constexpr int kNeighbors = 10;
  const Tensor all = rows.upload(device);
  return mean_similarity(all, all, kNeighbors + 1);  // Each row finds itself too.
}

// This is k-means on unit rows, with weights. The rows after the weighted ones are centres that never move.
class KMeans {
 public:
  struct Clusters {
    std::vector<int> cluster;  // Each weighted row has one. Those from `count` on are the fixed ones.
    std::vector<float> similarity;
    double cost = 0;
  };

  KMeans(Device& device, const HostMatrix& rows, std::vector<float> weights, int count)
      : device_(device), rows_(rows), weights_(std::move(weights)), count_(count) {}

  Clusters run(Random random) const {
    constexpr int kMaxIterations = 25;
    HostMatrix centres = seeded_centres(random);
    Clusters clusters = assign(centres);
    for (int iteration = 0; iteration < kMaxIterations; ++iteration) {
      std::fill_n(centres.values.begin(), size_t{1} * count_ * rows_.cols, 0.0F);
      for (int row = 0; row < size_; ++row) {
        const int cluster = clusters.cluster[row];
        for (int d = 0; cluster < count_ && d < rows_.cols; ++d)
          centres[cluster][d] += weights_[row] * rows_[row][d];
      }
      const Clusters before = std::exchange(clusters, assign(normalized_rows(centres)));
      if (before.cluster == clusters.cluster) break;
    }
    return clusters;
  }

 private:
  Clusters assign(const HostMatrix& centres) const {
    const Neighbors nearest = nearest_neighbors(points_, centres.upload(device_), 1);
    Clusters clusters{nearest.index.read<int>(), nearest.similarity.read()};
    for (int row = 0; row < size_; ++row) clusters.cost += weights_[row] * (1 - clusters.similarity[row]);
    return clusters;
  }

  // This is k-means++: a row becomes a centre in proportion to its weight and its squared distance from the
  // others.
  HostMatrix seeded_centres(Random& random) const {
    std::vector<int> fixed(rows_.rows - size_);
    std::iota(fixed.begin(), fixed.end(), size_);
    std::vector<float> closest =
        fixed.empty() ? std::vector(size_, -1.0F) : assign(rows_.select(fixed)).similarity;
    std::vector<int> chosen;
    std::vector<double> sums(size_);
    while (std::ssize(chosen) < count_) {
      double total = 0;
      for (int row = 0; row < size_; ++row) {
        total += weights_[row] * std::max(0.0F, 1 - closest[row]);
        sums[row] = total;
      }
      const auto drawn =
          static_cast<int>(std::ranges::upper_bound(sums, random.uniform() * total) - sums.begin());
      const float* centre = rows_[chosen.emplace_back(std::min(drawn, size_ - 1))].data();
      for (int row = 0; row < size_; ++row)
        closest[row] = std::max(closest[row],
                                std::transform_reduce(centre, centre + rows_.cols, rows_[row].data(), 0.0F));
    }
    chosen.insert(chosen.end(), fixed.begin(), fixed.end());
    return rows_.select(chosen);
  }

  Device& device_;
  const HostMatrix& rows_;
  std::vector<float> weights_;
  int count_;
  int size_ = static_cast<int>(weights_.size());
  Tensor points_ = rows_.upload(device_, 0, size_);
};

// Returns the row of each cluster that is most central and typical. Where clusters are empty, the rows that
// are served worst fill up.
std::vector<int> central_rows(const KMeans::Clusters& clusters, const std::vector<float>& weights,
                              const std::vector<float>& typical, int count) {
  const auto merit = [&](int row) { return clusters.similarity[row] * typical[row]; };
  std::vector<int> central(count, -1);
  std::vector<double> mass(count);
  for (int row = 0; row < std::ssize(weights); ++row) {
    const int cluster = clusters.cluster[row];
    if (cluster >= count) continue;
    mass[cluster] += weights[row];
    int& best = central[cluster];
    if (best < 0 || merit(row) > merit(best)) best = row;
  }
  const auto priority = [&](int row) {
    const int cluster = clusters.cluster[row];
    const bool is_central = cluster < count && central[cluster] == row;
    return std::pair(is_central,
                     is_central ? mass[cluster] : weights[row] * (1.0 - clusters.similarity[row]));
  };
  std::vector<int> rows(weights.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_sort(rows, std::greater(), priority);
  rows.resize(count);
  return rows;
}

}  // namespace

std::vector<int> choose_typical(Device& device, const HostMatrix& features, const ChoiceOptions& options) {
  constexpr double kWorkForRestarts = 1e9;
  constexpr float kLeastWeight = 1e-3F;
  const RandomKey key = RandomKey{static_cast<uint64_t>(options.seed)} / "clusters";
  std::vector<int> members = sample_of(options.candidates, kMaxClustered, key / "candidates");
  const int count = std::min(options.count, static_cast<int>(members.size()));
  if (count == 0) return {};
  std::vector<float> weights(members.size(), 1);
  for (size_t i = 0; !options.doubt.empty() && i < members.size(); ++i)
    weights[i] = kLeastWeight + options.doubt[members[i]];
  std::ranges::copy(sample_of(options.labeled, kMaxFixedCentres, key / "labeled"),
                    std::back_inserter(members));

  const HostMatrix rows = centred_unit_rows(features.select(members), features.mean());
  const KMeans k_means(device, rows, weights, count);
  const double restarts = std::clamp(kWorkForRestarts / rows.rows / rows.cols / count, 1.0, 10.0);
  KMeans::Clusters best = k_means.run(Random(key, 0));
  for (int restart = 1; restart < restarts; ++restart) {
    KMeans::Clusters other = k_means.run(Random(key, restart));
    if (other.cost < best.cost) best = std::move(other);
  }
  std::vector<int> chosen = central_rows(best, weights, typicality(device, rows), count);
  for (int& row : chosen) row = members[row];
  return chosen;
}

}  // namespace conmatch
