// ConMatch. Kim et al. 2022, arXiv 2208.08631. Two strong views i and j teach each other, each as far as it
// is trusted. This is what its two forms share; they differ in where the confidence comes from.
#pragma once

#include "ssl/method.h"

namespace conmatch {

class ConMatch : public Method {
 protected:
  static constexpr View kI = kStrong, kJ = kSecondStrong;

  explicit ConMatch(Setup& setup);

  // The first stage: the base method alone, until its pseudo-labels are worth teaching.
  Stage encoder_stage();
  int encoder_steps() const { return encoder_steps_; }

  static Joint forward(Step& s) { return s.forward({kLabeled, kWeak, kI, kJ}); }
  // The three terms that train the classifier (Eq. 5). No gradient passes through the confidences.
  Tensor classifier_loss(Step& s, const Joint& out, const Tensor& c_i, const Tensor& c_j);

 private:
  Tensor ramped(Step& s, const Tensor& loss) const;

  std::unique_ptr<Base> base_;
  int encoder_steps_, ramp_;
  double lambda_sup_, lambda_un_, lambda_ccr_;
};

// From the classifier's output to the logit of each row's confidence.
using Estimator = std::function<Tensor(const Pass&, const Output&)>;

// ConMatch-P around any estimator. Its parameters belong in the group kEstimator.
constexpr const char* kEstimator = "estimator";
std::unique_ptr<Method> make_conmatch_p_with(Setup& setup, Estimator estimator);

}  // namespace conmatch
