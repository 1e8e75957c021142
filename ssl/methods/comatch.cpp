// CoMatch. Li et al. 2021, arXiv 2011.11183. Neighbours in an embedding smooth the guesses, and the guesses
// say which embeddings should be neighbours.
#include "ssl/parts/embedding.h"
#include "ssl/parts/memory.h"
#include "ssl/parts/thresholds.h"

namespace conmatch {
namespace {

constexpr int kWidth = 64, kMeansKept = 32, kStepsKept = 5;

struct CoMatch final : Base {
  using Base::Base;
  double tau = threshold(setup), t = temperature(setup, 0.2);
  double graph_threshold = setup.settings.real("graph_threshold", 0.8, 0, 1);
  double smoothing = setup.settings.real("smoothing", 0.1, 0, 1);
  int classes = setup.task.classes, kept = kStepsKept * (setup.labeled_rows + setup.unlabeled_rows);
  Projection embed{setup, kWidth, 0.1};
  Queue means{setup, "comatch/means", kMeansKept, classes};
  Queue embeddings{setup, "comatch/embeddings", kept, kWidth},
      guesses{setup, "comatch/guesses", kept, classes};
  Term ctr{setup, "ctr"};

  Views extra_views() const override { return {kJittered}; }

  Targets targets(Step& s, const Joint& out) override {
    const Tensor p = guess(out[kWeak].logits);
    const Tensor a_0 = aligned(p, 1, column_sum(means.push(s, reshape(batch_mean(p), {1, classes}))));
    const Tensor e_w = detach(embed(s, out[kWeak].features)), e_x = detach(embed(s, out[kLabeled].features));
    const Tensor nearby = linear(softmax(linear(e_w, embeddings.rows()) / t), transpose(guesses.rows()));
    const Tensor a = a_0 + s[Schedule::constant(smoothing).after(kStepsKept + 1, 0)] * (nearby - a_0);
    embeddings.push(s, all_gather(join_rows({e_w, e_x})));
    guesses.push(s, all_gather(join_rows({a_0, one_hot(s.labeled.labels, classes)})));
    const Maxima top = row_max(a);
    return {a, masked(s, top.index, top.value >= tau).weight};
  }

  Tensor extras(Step& s, const Targets& targets, const Joint& out, const Views& strong) override {
    const Tensor& a = targets.q;
    const Tensor agreement = linear(a, all_gather(a));
    const Tensor self = one_hot(places_in_batch(a.device(), a.rows()), agreement.cols());
    const Tensor graph = normalized(maximum(self, agreement * (agreement >= graph_threshold)));
    const Tensor others = all_gather(embed(s, out[kJittered].features));
    return ctr(s, sum_over(strong, [&](View v) {
                 const Tensor similarity = softmax(linear(embed(s, out[v].features), others) / t);
                 return mean(row_sum(graph * logarithm(similarity + 1e-7)), -1);
               }));
  }
};

}  // namespace

std::unique_ptr<Base> make_comatch(Setup& setup) { return std::make_unique<CoMatch>(setup); }

}  // namespace conmatch
